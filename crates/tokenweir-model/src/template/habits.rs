//! The ways in which templates differ over how they take a conversation.
//!
//! Each default is the conversation as the client sent it, but for `pairs_by_id`, which has to be shown. Another way is
//! used only where probing finds that the template would raise, or lose or move something.

use crate::{HistoryMend, Role};

#[derive(Clone, Debug, Default)]
pub(super) struct Habits {
    /// The roles whose content has to be a list of parts.
    pub(super) needs_parts: Vec<Role>,
    /// The roles whose content may be a list of parts.
    pub(super) takes_parts: Vec<Role>,
    /// The roles whose content may not be empty.
    pub(super) needs_text: Vec<Role>,
    /// The roles in which images are shown. If the model sees, the user's is among them; if not, images stay notes.
    pub(super) image_roles: Vec<Role>,
    pub(super) first_turn_loses_images: bool,
    pub(super) reasoning: ReasoningPlace,

    pub(super) system: SystemPrompt,
    pub(super) late_system: LateInstruction,
    pub(super) late_developer: LateInstruction,
    /// An instruction that would move stays a system message if the user speaks next.
    pub(super) keeps_system_before_user: bool,

    pub(super) first_turn: FirstTurn,
    /// Two user messages in a row, or two of the assistant's, become one.
    pub(super) alternates: bool,
    /// The assistant cannot go on to calls after an answer until the user has spoken.
    pub(super) user_follows_answer: bool,
    /// A user message right after a tool's result becomes part of it.
    pub(super) user_joins_result: bool,

    pub(super) calls: CallLayout,
    pub(super) arguments: ArgumentsType,
    /// Arguments that are no JSON object are put in one, as its only member.
    pub(super) wraps_broken_arguments: bool,
    /// Call ids have to be nine letters or digits, whichever format is in use.
    pub(super) short_ids: bool,
    /// No two calls of a conversation may have one id.
    pub(super) unique_ids: bool,
    pub(super) no_text: NoText,
    pub(super) text_with_calls: TextWithCalls,

    pub(super) results_as_user: bool,
    /// A result that does not name its tool gets the name from its call.
    pub(super) names_results: bool,
    /// The prompt shows which call a result answers, whatever their order.
    pub(super) pairs_by_id: bool,
    /// No message may come between calls and their results.
    pub(super) results_follow_calls: bool,
    pub(super) answers_every_call: bool,
    /// A result that answers no waiting call cannot be shown as a result.
    pub(super) quotes_stray_results: bool,

    pub(super) tool_list: ToolList,
    /// The template reads `tools` in a system message.
    pub(super) shows_added_tools: bool,
    pub(super) schema_losses: SchemaLosses,
}

impl Habits {
    /// These habits, with the tools kept from the template.
    pub(super) fn refusing_tools(&self) -> Self {
        Self {
            tool_list: ToolList::Refused,
            ..self.clone()
        }
    }

    /// Habits that leave the template only plain turns of the user and the assistant, by turns.
    pub(super) fn flattening(&self) -> Self {
        Self {
            needs_parts: self.needs_parts.clone(),
            needs_text: vec![Role::User, Role::Assistant],
            image_roles: self.image_roles.clone(),
            reasoning: self.reasoning,
            system: SystemPrompt::InFirstUserMessage,
            late_system: LateInstruction::Folded,
            late_developer: LateInstruction::Folded,
            first_turn: FirstTurn::User,
            alternates: true,
            calls: CallLayout::WrittenOut,
            results_as_user: true,
            tool_list: ToolList::Refused,
            ..Self::default()
        }
    }

    pub(super) fn shows_images(&self) -> bool {
        !self.image_roles.is_empty()
    }

    /// The mends that these habits lead to.
    pub(super) fn mends(&self) -> impl Iterator<Item = HistoryMend> {
        use HistoryMend::*;
        let (by_order, losses) = (!self.pairs_by_id, &self.schema_losses);
        let moves_instructions = self.system != SystemPrompt::Message
            || self.late_system.moves()
            || self.late_developer.moves();
        let adds_turns = self.first_turn != FirstTurn::Any
            || self.user_follows_answer
            || self.first_turn_loses_images
            || self.tool_list == ToolList::ShownInSystemMessage;
        let unwraps = losses.has(SchemaShape::Optional) || losses.has(SchemaShape::TypeList);
        let describes_tools = matches!(self.tool_list, ToolList::Ignored | ToolList::Refused);
        let keeps_images = |role| self.image_roles.contains(&role);
        let moves_images =
            self.shows_images() && !(keeps_images(Role::Tool) && keeps_images(Role::System));
        let needs = [
            (ResultsOrdered, by_order || self.results_follow_calls),
            (ResultAdded, by_order || self.answers_every_call),
            (ResultQuoted, by_order || self.quotes_stray_results),
            (ResultsAsUser, self.results_as_user),
            (CallIdsRewritten, self.short_ids || self.unique_ids),
            (CallsSeparated, self.calls == CallLayout::OnePerTurn),
            (
                CallTextMoved,
                self.text_with_calls != TextWithCalls::Content,
            ),
            (CallsWrittenOut, self.calls == CallLayout::WrittenOut),
            (InstructionsMoved, moves_instructions),
            (MessagesJoined, self.alternates || self.user_joins_result),
            (TurnAdded, adds_turns),
            (EmptyMessageFilled, !self.needs_text.is_empty()),
            (RefsInlined, losses.inlines_refs()),
            (OptionalsUnwrapped, unwraps),
            (SchemaDescribed, !losses.is_empty()),
            (ToolsDescribed, describes_tools),
            (AddedToolsDescribed, !self.shows_added_tools),
            (ImagesMoved, moves_images),
        ];
        let needs = needs.into_iter();
        needs.filter_map(|(mend, is_needed)| is_needed.then_some(mend))
    }
}

/// Where the leading instructions go.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum SystemPrompt {
    #[default]
    Message,
    /// The template shows a system message only if the user speaks last.
    MessageIfUserIsLast,
    InFirstUserMessage,
}

/// What becomes of an instruction in the middle of a conversation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum LateInstruction {
    As(Role),
    /// It becomes part of the user message or result next to it.
    Folded,
}

impl LateInstruction {
    /// Whether it is no instruction of its own any more.
    pub(super) fn moves(self) -> bool {
        matches!(self, Self::As(Role::User) | Self::Folded)
    }
}

impl Default for LateInstruction {
    fn default() -> Self {
        Self::As(Role::System)
    }
}

/// Who may speak first, after the system prompt.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum FirstTurn {
    #[default]
    Any,
    /// The assistant may, but the user has to speak before any call and before the end.
    UserAfterGreeting,
    User,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum CallLayout {
    #[default]
    Together,
    /// Each call is a turn, followed by its result.
    OnePerTurn,
    /// The template shows no calls, so they are written into the content.
    WrittenOut,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum ArgumentsType {
    #[default]
    Object,
    Text,
}

/// The content of a turn that has only calls.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum NoText {
    #[default]
    Empty,
    Null,
    Absent,
}

/// Where the text of a turn with calls goes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum TextWithCalls {
    #[default]
    Content,
    /// The template takes text or reasoning there, but not both.
    JoinsReasoning,
    TurnBefore,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum ReasoningPlace {
    Field(&'static str),
    /// A part of the content, of type `thinking`.
    Part,
}

impl Default for ReasoningPlace {
    fn default() -> Self {
        Self::Field("reasoning_content")
    }
}

/// What the template does with `tools`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum ToolList {
    #[default]
    Shown,
    /// It shows them only if there is a system message.
    ShownInSystemMessage,
    Ignored,
    /// It fails if it is given any.
    Refused,
}

/// What the template leaves out of a tool's schema.
#[derive(Clone, Debug, Default)]
pub(super) struct SchemaLosses {
    pub(super) shapes: Vec<SchemaShape>,
    /// The names under which it skips a field, taking it for a keyword.
    pub(super) field_names: Vec<&'static str>,
    /// Its only way to say that a value may be null is `"nullable": true`.
    pub(super) needs_nullable: bool,
}

impl SchemaLosses {
    pub(super) fn is_empty(&self) -> bool {
        self.shapes.is_empty() && self.field_names.is_empty()
    }

    pub(super) fn has(&self, shape: SchemaShape) -> bool {
        self.shapes.contains(&shape)
    }

    /// Whether fields are lost behind a `$ref`, and shown once they stand in its place.
    pub(super) fn inlines_refs(&self) -> bool {
        self.has(SchemaShape::Reference) && !self.has(SchemaShape::Object)
    }
}

/// A place in a schema that a template may not look into.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum SchemaShape {
    /// The tool's own parameters.
    Parameter,
    /// The fields of a parameter that is an object.
    Object,
    /// The fields of an object inside such an object.
    DeepObject,
    ListOfObjects,
    /// An object in `additionalProperties`.
    MapOfObjects,
    Reference,
    /// The alternatives of a parameter.
    Union,
    /// Alternatives for all the parameters together.
    UnionOfAll,
    /// `"anyOf": [T, {"type": "null"}]`.
    Optional,
    /// `"type": [T, "null"]`.
    TypeList,
}
