//! Probes for how much of the tools the template shows.

use serde_json::{Value, json};

use super::HabitProber;
use super::samples::{answer, object, system, tool, typed, user};
use crate::template::habits::{Habits, SchemaShape, SystemPrompt, ToolList};
use crate::template::mend::PromptEnd;
use crate::{Conversation, Message, Role};

const FIELD: &str = "Qfield";
/// Keywords of JSON Schema that are common names for a field too.
const KEYWORDS: [&str; 9] = [
    "type",
    "description",
    "properties",
    "required",
    "nullable",
    "items",
    "enum",
    "title",
    "default",
];

impl HabitProber<'_> {
    /// Where the system prompt goes is found with it, since that may be where the tools are.
    pub(super) fn tool_list(&mut self) {
        let lists = [
            ToolList::Shown,
            ToolList::ShownInSystemMessage,
            ToolList::Ignored,
            ToolList::Refused,
        ];
        let ways = lists.map(|tool_list| {
            [SystemPrompt::Message, SystemPrompt::InFirstUserMessage].map(|system| Habits {
                tool_list,
                system,
                ..self.habits.clone()
            })
        });
        let probe = [system(0), user(1)];
        self.choose(
            ways.concat(),
            |habits| habits,
            |p| p.keeps(&probe) && p.keeps(&probe[1..]),
        );
    }

    pub(super) fn added_tools(&mut self) {
        let mut adding = Message::new(Role::System, Vec::new());
        adding.tools = vec![tool(object(FIELD, typed("string")))];
        let probe = [user(1), answer(2), adding, user(3)];
        self.choose(
            [true],
            |habits| &mut habits.shows_added_tools,
            |p| p.shown(&probe).is_some_and(|text| text.contains(FIELD)),
        );
    }

    pub(super) fn schemas(&mut self) {
        let mut shapes = Vec::from_iter(self.hiding_places());
        // A template that lists only a tool's own parameters is given plain objects as they are, at any depth.
        if shapes.contains(&SchemaShape::Object) {
            shapes.retain(|&shape| shape != SchemaShape::DeepObject);
        }
        let hides_objects = shapes.contains(&SchemaShape::Object);
        let optional = |schema| json!({"anyOf": [schema, typed("null")]});
        let listed = |mut schema: Value| {
            schema["type"] = json!([schema["type"].take(), "null"]);
            schema
        };
        let wrappers: [(_, &dyn Fn(Value) -> Value); 2] = [
            (SchemaShape::Optional, &optional),
            (SchemaShape::TypeList, &listed),
        ];
        for (shape, wrap) in wrappers {
            let hides_type = self.shows_alike(wrap(typed("string")), wrap(typed("integer")));
            let wrapped = parameter(wrap(object(FIELD, typed("string"))));
            if hides_type || (!hides_objects && self.hides_field(wrapped)) {
                shapes.push(shape);
            }
        }
        let skips = |name: &&str| {
            let with = |kind| self.render_schema(object(name, typed(kind)));
            with("string").is_some_and(|text| Some(text) == with("integer"))
        };
        let tells_types_apart = !skips(&FIELD);
        let field_names = KEYWORDS.into_iter().filter(|_| tells_types_apart);
        self.habits.schema_losses.field_names = field_names.filter(skips).collect();
        self.habits.schema_losses.shapes = shapes;
        self.habits.schema_losses.needs_nullable = self.needs_nullable();
    }

    fn needs_nullable(&self) -> bool {
        let nullable = json!({"type": "integer", "nullable": true});
        let union = |name| json!({"oneOf": [typed(name), typed("null")]});
        !self.shows_alike(nullable, typed("integer"))
            && self.shows_alike(union("string"), union("integer"))
    }

    /// The places in which a field does not reach the prompt.
    fn hiding_places(&self) -> impl Iterator<Item = SchemaShape> {
        let holder = || object(FIELD, typed("string"));
        let union = || json!({"anyOf": [holder(), object("other", typed("string"))]});
        // Some templates give up on the entries of a list only if they are long.
        let mut entry = holder();
        for name in ["first", "second", "third", "fourth", "fifth"] {
            entry["properties"][name] = typed("string");
        }
        let mut referring = parameter(json!({"$ref": "#/$defs/Holder"}));
        referring["$defs"] = json!({"Holder": holder()});
        let list = json!({"type": "array", "items": entry});
        let map = json!({"type": "object", "additionalProperties": holder()});
        let places = [
            (SchemaShape::Parameter, holder()),
            (SchemaShape::Object, parameter(holder())),
            (SchemaShape::DeepObject, parameter(parameter(holder()))),
            (SchemaShape::ListOfObjects, parameter(list)),
            (SchemaShape::MapOfObjects, parameter(map)),
            (SchemaShape::Reference, referring),
            (SchemaShape::Union, parameter(union())),
            (SchemaShape::UnionOfAll, union()),
        ];
        let places = places.into_iter();
        places.filter_map(|(shape, schema)| self.hides_field(schema).then_some(shape))
    }

    /// A schema that the template fails on is not hidden: a request with one has its tools described.
    fn hides_field(&self, parameters: Value) -> bool {
        let text = self.render_schema(parameters);
        text.is_some_and(|text| !text.contains(FIELD))
    }

    /// Whether parameters of these two schemas look the same.
    fn shows_alike(&self, one: Value, other: Value) -> bool {
        let [one, other] = [one, other].map(|schema| self.render_schema(parameter(schema)));
        one.is_some() && one == other
    }

    fn render_schema(&self, parameters: Value) -> Option<String> {
        let mut conversation = Conversation::new(vec![user(1)]);
        conversation.tools = vec![tool(parameters)];
        self.template
            .render_probe(&conversation, &self.habits, PromptEnd::NewTurn)
    }
}

/// The parameters of a tool that has one, of this schema.
fn parameter(mut schema: Value) -> Value {
    schema["description"] = "A value.".into();
    object("value", schema)
}
