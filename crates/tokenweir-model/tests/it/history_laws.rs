//! P1 to P3 and stable prefixes, on random histories.

use std::collections::BTreeMap;
use std::path::Path;
use std::{env, fs};

use proptest::prelude::*;
use proptest::test_runner::{TestCaseError, TestRunner};
use serde_json::{Map, Value, json};
use tokenweir_model::{
    ChatTemplate, Conversation, Detection, HistoryMend, LoadOptions, Message, PastCall, Role,
};

use crate::fixtures::{data, seeded};

#[test]
fn the_test_templates_keep_the_laws() {
    check_folder(&data("templates"), 150);
}

#[test]
#[ignore = "set TOKENWEIR_TEMPLATES to a folder of .jinja files"]
fn a_folder_of_templates_keeps_the_laws() {
    let folder = env::var_os("TOKENWEIR_TEMPLATES").expect("TOKENWEIR_TEMPLATES names a folder");
    check_folder(Path::new(&folder), 40);
}

pub(crate) fn check_folder(folder: &Path, cases: u32) {
    let files = fs::read_dir(folder).unwrap();
    let paths = files.map(|entry| entry.unwrap().path());
    let paths = Vec::from_iter(paths.filter(|path| path.extension() == Some("jinja".as_ref())));
    assert!(!paths.is_empty(), "{} has no templates", folder.display());
    let faults = paths.iter().filter_map(|path| {
        let template = load(path);
        let keeps_prefixes = [0, 1].map(|tools| keeps_regular_prefixes(&template, tools));
        let outcome = TestRunner::new(seeded(cases)).run(&histories(), |(steps, shapes)| {
            let conversation = conversation(&steps, &shapes);
            check_whole(&template, &conversation)?;
            check_whole(&template, &with_reused_ids(&conversation))?;
            check_pairs(&template, &conversation)?;
            if keeps_prefixes[shapes.len().min(1)] {
                check_prefixes(&template, &conversation)?;
            }
            Ok(())
        });
        let fault = format!("{}: {}", path.display(), outcome.err()?);
        Some(Vec::from_iter(fault.split_whitespace()).join(" "))
    });
    let faults = Vec::from_iter(faults);
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

fn load(path: &Path) -> ChatTemplate {
    let tokens = [("bos_token", "<s>"), ("eos_token", "</s>")];
    let tokens = BTreeMap::from(tokens.map(|(name, token)| (name.into(), token.into())));
    let mut template = ChatTemplate::from_file(path, &tokens).unwrap();
    let detection = Detection::of_template(&template, &LoadOptions::default());
    template.set_format(detection.format());
    template.set_time(Some(Default::default()));
    template
}

/// P1 and P2. A word that starts with `ZQ` has to be shown, and one that starts with `Maybe` need not be.
pub(crate) fn check_whole(
    template: &ChatTemplate,
    conversation: &Conversation,
) -> Result<(), TestCaseError> {
    let (prompt, mends) = template.render_with_mends(conversation)?;
    prop_assert!(
        !mends.contains(&HistoryMend::Flattened),
        "no probe foresaw a refusal"
    );
    let request = format!("{conversation:?}");
    let words = request.split(|c: char| !c.is_ascii_alphanumeric());
    for word in words.filter(|word| word.starts_with("ZQ")) {
        prop_assert!(prompt.contains(word), "{word} is lost");
    }
    Ok(())
}

/// P3. Had a result answered another call, or two results each other's, the prompt would differ.
pub(crate) fn check_pairs(
    template: &ChatTemplate,
    conversation: &Conversation,
) -> Result<(), TestCaseError> {
    let prompt = template.render(conversation)?;
    let messages = &conversation.messages;
    for (index, result) in messages.iter().enumerate() {
        let calls = messages[..index].iter().flat_map(|message| &message.calls);
        let ids = Vec::from_iter(calls.map(|call| Some(call.id.clone())));
        let other = ids.iter().rfind(|&id| *id != result.call_id);
        let Some(other) = other.filter(|_| ids.contains(&result.call_id)) else {
            continue;
        };
        let mut changed = conversation.clone();
        if let Some(next) = changed.messages.get_mut(index + 1)
            && next.call_id == *other
        {
            next.call_id = result.call_id.clone();
        }
        changed.messages[index].call_id = other.clone();
        prop_assert!(
            template.render(&changed)? != prompt,
            "result {index} could answer {other:?} as well"
        );
    }
    Ok(())
}

/// Each time that the assistant spoke after the user's first message, its prompt began as the last one does.
fn check_prefixes(
    template: &ChatTemplate,
    conversation: &Conversation,
) -> Result<(), TestCaseError> {
    let prompt = template.render(conversation)?;
    let messages = &conversation.messages;
    let first_user = messages.iter().position(|next| next.role == Role::User);
    for end in first_user.unwrap_or(messages.len()) + 1..messages.len() {
        if messages[end].role == Role::Assistant && messages[end - 1].role != Role::Assistant {
            let mut earlier = conversation.clone();
            earlier.messages.truncate(end);
            let earlier = template.render(&earlier)?;
            // The opening of a turn may differ from that turn in the history.
            let settled = &earlier[..earlier.rfind("ZQ").unwrap_or(0)];
            prop_assert!(
                prompt.starts_with(settled),
                "message {end} changes the past"
            );
        }
    }
    Ok(())
}

/// Some templates rewrite the past of a conversation that needs no mend, as by moving the tools to the last question.
fn keeps_regular_prefixes(template: &ChatTemplate, tools: usize) -> bool {
    use Step::*;
    let (call, result) = (Calls(1, Beside::Text), Result(0));
    let steps = [User, call, result, Answer, System, User, call, result];
    check_prefixes(template, &conversation(&steps, &[Shape::Plain][..tools])).is_ok()
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Step {
    System,
    Developer,
    User,
    Answer,
    Empty(Role),
    Calls(usize, Beside),
    /// A result for the call this many before the last, if there is one.
    Result(usize),
    /// A system message that adds a tool.
    AddedTool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Beside {
    Nothing,
    Text,
    CutOff,
}

/// Where in a tool's schema a field is.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Shape {
    Plain,
    Reference,
    Recursion,
    Optional,
    Union,
    List,
    Map,
    Keyword,
}

pub(crate) const SHAPES: &[Shape] = {
    use Shape::*;
    &[
        Plain, Reference, Recursion, Optional, Union, List, Map, Keyword,
    ]
};

pub(crate) fn histories() -> impl Strategy<Value = (Vec<Step>, Vec<Shape>)> {
    use Beside::*;
    use prop::sample::select;
    let roles = &[Role::System, Role::User, Role::Assistant];
    let step = prop_oneof![
        1 => select(&[Step::System, Step::Developer, Step::AddedTool][..]),
        2 => select(&[Step::User, Step::Answer][..]),
        1 => select(&roles[..]).prop_map(Step::Empty),
        2 => (1..4_usize, select(&[Nothing, Text, CutOff][..]))
            .prop_map(|(count, beside)| Step::Calls(count, beside)),
        4 => (0..3_usize).prop_map(Step::Result),
    ];
    (
        prop::collection::vec(step, 1..12),
        prop::collection::vec(select(SHAPES), 0..3),
    )
}

pub(crate) fn conversation(steps: &[Step], shapes: &[Shape]) -> Conversation {
    let mut calls: usize = 0;
    let messages = steps.iter().enumerate().map(|(index, &step)| {
        let say = |role| Message::new(role, vec![format!("ZQtext{index}z")]);
        match step {
            Step::System => say(Role::System),
            Step::Developer => say(Role::Developer),
            Step::User => say(Role::User),
            Step::Answer => say(Role::Assistant),
            Step::Empty(role) => Message::new(role, vec![String::new()]),
            Step::Calls(count, beside) => {
                let mut message = Message::new(Role::Assistant, Vec::new());
                if let Beside::Text = beside {
                    message.content.push("Maybe".to_owned());
                }
                message.calls = (calls..calls + count).map(|n| call(n, beside)).collect();
                calls += count;
                message
            }
            Step::Result(back) => {
                let mut message = say(Role::Tool);
                let number = calls.checked_sub(back + 1).unwrap_or(99);
                message.call_id = Some(format!("call_{number}"));
                message
            }
            Step::AddedTool => {
                let mut message = say(Role::System);
                message.tools = vec![tool(10 + index, Shape::Reference)];
                message
            }
        }
    });
    let mut conversation = Conversation::new(messages.collect());
    let tools = shapes.iter().enumerate();
    conversation.tools = tools.map(|(number, &shape)| tool(number, shape)).collect();
    conversation
}

/// The conversation as it comes from a server that numbers each turn's calls afresh, or nearly so.
fn with_reused_ids(conversation: &Conversation) -> Conversation {
    let mut conversation = conversation.clone();
    for message in &mut conversation.messages {
        let calls = message.calls.iter_mut().map(|call| &mut call.id);
        for id in calls.chain(&mut message.call_id) {
            *id = format!("call_{}", id["call_".len()..].parse::<u8>().unwrap() % 2);
        }
    }
    conversation
}

fn call(number: usize, beside: Beside) -> PastCall {
    let mut arguments = format!(r#"{{"key": "ZQvalue{number}z"#);
    if !matches!(beside, Beside::CutOff) {
        arguments.push_str(r#""}"#);
    }
    let name = format!("ZQtool{}z", number / 2 % 2);
    PastCall::new(format!("call_{number}"), name, arguments)
}

pub(crate) fn tool(number: usize, shape: Shape) -> Value {
    let object = |name: &str, field: Value| {
        let fields = Map::from_iter([(name.to_owned(), field)]);
        json!({"type": "object", "properties": fields})
    };
    let field = format!("ZQfield{number}z");
    let mut holder = object(&field, json!({"type": "string"}));
    let reference = json!({"$ref": "#/$defs/Holder"});
    let mut parameters = match shape {
        Shape::Plain => holder.clone(),
        Shape::Reference | Shape::Recursion => object("key", reference.clone()),
        Shape::Optional => object(
            "key",
            json!({"anyOf": [reference, {"type": "null"}], "default": null}),
        ),
        Shape::Union => object("key", json!({"oneOf": [holder, {"type": "string"}]})),
        Shape::List => object("key", json!({"type": "array", "items": reference})),
        Shape::Map => object(
            "key",
            json!({"type": "object", "additionalProperties": holder}),
        ),
        Shape::Keyword => object(
            "description",
            json!({"type": "string", "description": field}),
        ),
    };
    if let Shape::Recursion = shape {
        holder["properties"]["next"] = reference;
    }
    if parameters.to_string().contains("$ref") {
        parameters["$defs"] = json!({"Holder": holder});
    }
    let (name, about) = (format!("ZQtool{number}z"), format!("ZQabout{number}z"));
    let function = json!({"name": name, "description": about, "parameters": parameters});
    json!({"type": "function", "function": function})
}
