//! The ways in which a conversation may be changed on its way to the chat template.

/// A change to a conversation, without which its chat template would refuse it, or lose or confuse a part of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum HistoryMend {
    /// Results were put right after their calls, in the calls' order.
    ResultsOrdered,
    /// A call without a result got one that says so.
    ResultAdded,
    /// A result that answers no waiting call became the user's text.
    ResultQuoted,
    /// Results became the user's text, since the template has no role for them.
    ResultsAsUser,
    /// Calls got ids of the shape that the model needs.
    CallIdsRewritten,
    /// Several calls of one turn became a turn each.
    CallsSeparated,
    /// The text beside a call was joined to its reasoning, or became a turn of its own.
    CallTextMoved,
    /// Calls were written into the assistant's text, in the model's syntax.
    CallsWrittenOut,
    /// A system or developer message was joined to another message, or became the user's.
    InstructionsMoved,
    /// Neighbouring messages became one.
    MessagesJoined,
    /// A user or system message was added.
    TurnAdded,
    /// An empty message got a note that says so.
    EmptyMessageFilled,
    /// A `$ref` in a tool's schema was replaced by what it names.
    RefsInlined,
    /// A type that also allows null became the plain type.
    OptionalsUnwrapped,
    /// A part of a tool's schema was added to its description.
    SchemaDescribed,
    /// Keys that JSON Schema leaves optional were filled in.
    SchemasCompleted,
    /// The tools and the call syntax were added to the system prompt.
    ToolsDescribed,
    /// Tools that a message adds were described in its text.
    AddedToolsDescribed,
    /// The template refused all else, so the conversation became plain turns of the user and the assistant.
    Flattened,
    /// The oldest turns were left out, as the request allowed.
    Truncated,
    /// The images of a result or an instruction went into a user message after it.
    ImagesMoved,
    /// The template would not write one placeholder for each image, so all stayed notes.
    ImagesOmitted,
}

impl HistoryMend {
    /// Its name in metrics and on the command line.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::ResultsOrdered => "results_ordered",
            Self::ResultAdded => "result_added",
            Self::ResultQuoted => "result_quoted",
            Self::ResultsAsUser => "results_as_user",
            Self::CallIdsRewritten => "call_ids_rewritten",
            Self::CallsSeparated => "calls_separated",
            Self::CallTextMoved => "call_text_moved",
            Self::CallsWrittenOut => "calls_written_out",
            Self::InstructionsMoved => "instructions_moved",
            Self::MessagesJoined => "messages_joined",
            Self::TurnAdded => "turn_added",
            Self::EmptyMessageFilled => "empty_message_filled",
            Self::RefsInlined => "refs_inlined",
            Self::OptionalsUnwrapped => "optionals_unwrapped",
            Self::SchemaDescribed => "schema_described",
            Self::SchemasCompleted => "schemas_completed",
            Self::ToolsDescribed => "tools_described",
            Self::AddedToolsDescribed => "added_tools_described",
            Self::Flattened => "flattened",
            Self::Truncated => "truncated",
            Self::ImagesMoved => "images_moved",
            Self::ImagesOmitted => "images_omitted",
        }
    }
}
