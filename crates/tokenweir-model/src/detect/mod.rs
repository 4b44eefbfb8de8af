//! Finding a model's output format from its own files, never from its name.

mod draft;
mod evidence;
mod infer;
mod known;
mod markup;
mod probes;
mod turns;

use tokenweir_core::Format;

use self::draft::Draft;
use self::evidence::Evidence;
use self::known::Known;
use crate::{ChatTemplate, LoadOptions, Tokenizer};

/// The format of a model's output, and how it was found.
#[derive(Clone, Debug)]
pub struct Detection {
    format: Format,
    reason: String,
    notes: Vec<String>,
    shows_tools: bool,
}

impl Detection {
    /// Finds the format from a chat template alone, as far as `options` do not set it.
    pub fn of_template(template: &ChatTemplate, options: &LoadOptions) -> Self {
        Self::new(template, None, options)
    }

    pub(crate) fn new(template: &ChatTemplate, tokenizer: Option<&Tokenizer>, options: &LoadOptions) -> Self {
        let evidence = Evidence::gather(template, tokenizer);
        let (format, reason) = match &options.format {
            Some(format) => (format.clone(), "it was given"),
            None => {
                let (draft, reason) = find(&evidence);
                (draft.compile().unwrap_or_else(|_| Format::plain()), reason)
            }
        };
        let misread = evidence.round_trip(&Draft::parse(format.source())).map(|trial| trial.misread);
        let notes = misread.iter().flatten().map(|probe| format!("misreads {}", probe.description())).collect();
        Self { format, reason: reason.to_owned(), notes, shows_tools: evidence.shows_tools() }
    }

    /// The format. Where none was found, it is one that reads answers and has no calls.
    pub fn format(&self) -> &Format {
        &self.format
    }

    /// Why it is this format, as a clause.
    pub fn reason(&self) -> &str {
        &self.reason
    }

    /// What else a user should know, a sentence each.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// If requests with tools cannot be served: why, and the remedy.
    pub fn tools_problem(&self) -> Option<&'static str> {
        if !self.shows_tools {
            Some(
                "this model's chat template never shows the model its tools; \
                 start the server with --chat-template FILE, giving a template that does",
            )
        } else if !self.format.has_calls() {
            Some(
                "no format for this model's tool calls is known; start the server with --format NAME or --format FILE \
                 (`tokenweir formats` lists the names, and `tokenweir inspect` prints a file to start from)",
            )
        } else {
            None
        }
    }
}

fn find(evidence: &Evidence) -> (Draft, &'static str) {
    let blocks = infer::blocks(evidence);
    let known = Known::new(evidence, &blocks);
    let without_calls = known.fit(&Draft { name: "plain".to_owned(), ..Draft::default() });
    let read = known.by_round_trip();
    if known.is_history_bare() {
        // Calls without markers are a weak sign, but a vocabulary is a weaker one: it is shared with other models.
        let opened = match &read {
            Some(_) => known.by_opener(|marker| evidence.instructions.contains(marker)),
            None => known.by_opener(|marker| evidence.mentions(marker)),
        };
        if let Some(draft) = opened {
            return (draft, "the history shows no marked calls, but the model's files have this format's markers");
        }
    }
    let to_beat = read.as_ref().map_or(0, |(_, trial)| trial.read.len());
    let inferred = (to_beat < evidence.samples.len()).then(|| infer::format(evidence, &without_calls)).flatten();
    match (read, inferred) {
        (_, Some((draft, trial))) if trial.read.len() > to_beat => {
            (draft, "it was derived from what the chat template writes, and reads that back")
        }
        (Some((draft, _)), _) => (draft, "it reads back what the chat template writes"),
        _ => (without_calls, "no format reads calls from this template"),
    }
}
