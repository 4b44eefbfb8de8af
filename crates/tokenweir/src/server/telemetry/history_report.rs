//! How a prompt relates to its conversation's earlier ones, for the log and the metrics.

#[derive(Clone)]
pub(crate) struct HistoryReport {
    pub(crate) mode: &'static str,
    /// How many of the prompt's ids were remembered ones, unless the mode remembers none.
    pub(crate) kept_tokens: Option<usize>,
    pub(crate) fallback: Option<Fallback>,
    /// There is none if no earlier prompt of the conversation is known.
    pub(crate) prefix: Option<PrefixReport>,
}

impl HistoryReport {
    pub(crate) fn new(mode: &'static str) -> Self {
        Self {
            mode,
            kept_tokens: None,
            fallback: None,
            prefix: None,
        }
    }
}

/// Why the template rendered an answer of the history, although its ids were asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fallback {
    /// It is not remembered, or never was.
    Forgotten,
    /// The client has changed it, or something before it.
    Changed,
    /// The user has spoken since, which ends a tool loop.
    UserMessage,
    /// The sequence does not fit the context.
    TooLong,
    /// The template cannot show what is new apart from it.
    Template,
    /// The engine tokenizes a prompt with images anew, or the sequence has not one placeholder for each image.
    Images,
}

impl Fallback {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Forgotten => "forgotten",
            Self::Changed => "changed",
            Self::UserMessage => "user_message",
            Self::TooLong => "too_long",
            Self::Images => "images",
            Self::Template => "template",
        }
    }
}

/// A prompt beside its conversation's last.
#[derive(Clone)]
pub(crate) struct PrefixReport {
    pub(crate) last_tokens: usize,
    /// All of those, or else as many as are in whole blocks.
    pub(crate) shared_tokens: usize,
    /// There are none if all are shared.
    pub(crate) changes: Vec<PrefixChange>,
}

impl PrefixReport {
    pub(crate) fn was_changed_by_client(&self) -> bool {
        self.changes
            .iter()
            .any(|&change| change != PrefixChange::Template)
    }

    pub(super) fn changed_message(&self) -> Option<usize> {
        self.changes.iter().find_map(|change| match change {
            PrefixChange::Message(index) => Some(*index),
            _ => None,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PrefixChange {
    System,
    Tools,
    /// Thinking, the effort or a variable of the template.
    Settings,
    /// The first message that is not as it was, counted from 0.
    Message(usize),
    /// The client has only added messages, and the earlier ones were rendered in another way.
    Template,
}

impl PrefixChange {
    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::System => "system",
            Self::Tools => "tools",
            Self::Settings => "settings",
            Self::Message(_) => "message",
            Self::Template => "template",
        }
    }
}
