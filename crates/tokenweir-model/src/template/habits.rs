//! The ways in which templates differ over how they take a conversation.
//!
//! Each default is the conversation as the client sent it. Another way is used only where probing shows that
//! the template would raise, or lose or move a message.

use tokenweir_core::Format;

use crate::Role;

#[derive(Clone, Debug, Default)]
pub(super) struct Habits {
    /// The roles whose content has to be a list of parts.
    pub(super) needs_parts: Vec<Role>,
    /// The roles whose content may be a list of parts.
    pub(super) takes_parts: Vec<Role>,
    pub(super) system: SystemPrompt,
    pub(super) late_system: LateInstruction,
    pub(super) late_developer: LateInstruction,
    /// Two user messages in a row, or two of the assistant's, become one.
    pub(super) alternates: bool,
    /// A user message right after a tool's result becomes part of it.
    pub(super) user_joins_result: bool,
    pub(super) results_as_user: bool,
    pub(super) calls: Calls,
    pub(super) arguments: Arguments,
    /// Arguments that are no JSON object are put in one, as its only member.
    pub(super) wraps_broken_arguments: bool,
    /// The model's format, which may want call ids of its own shape.
    pub(super) format: Option<Format>,
    /// Call ids have to be nine letters or digits, whichever format is in use.
    pub(super) short_ids: bool,
    /// A result that does not name its tool gets the name from its call.
    pub(super) names_results: bool,
    pub(super) no_text: NoText,
    pub(super) text_with_calls: TextWithCalls,
    pub(super) reasoning: Reasoning,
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

impl Default for LateInstruction {
    fn default() -> Self {
        Self::As(Role::System)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Calls {
    #[default]
    Together,
    /// Each call is a turn, followed by its result.
    OnePerTurn,
    /// The template shows a turn's first call and all its results, so calls to different tools are separated:
    /// their results would pass for those of the first tool.
    OneToolPerTurn,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Arguments {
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
pub(super) enum Reasoning {
    Field(&'static str),
    /// A part of the content, of type `thinking`.
    Part,
}

impl Default for Reasoning {
    fn default() -> Self {
        Self::Field("reasoning_content")
    }
}
