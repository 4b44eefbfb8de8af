//! Finding a model's output format from its own files, never from its name.

mod enclosed;
mod evidence;
mod infer;
mod joint;
mod known;
mod markup;
mod parsers;
mod probes;
mod response_template;
mod turns;

use serde_json::Value;
use tokenweir_core::Format;
use tokenweir_core::spec::FormatSpec;

use self::evidence::{Evidence, RoundTrip};
use self::known::Known;
use self::parsers::with_reasoning_of;
pub use self::parsers::{ReasoningParser, ToolCallParser, UnknownParser};
use self::probes::Probe;
use crate::error::NO_TEMPLATE;
use crate::{ChatTemplate, LoadOptions, Tokenizer};

/// The format of a model's output, and how it was found.
#[derive(Clone, Debug)]
pub struct Detection {
    format: Format,
    found_by: FoundBy,
    notes: Vec<String>,
}

#[derive(Clone, Copy, Debug)]
enum FoundBy {
    Given,
    GivenCalls,
    ResponseTemplate,
    RoundTrip,
    Opener,
    Inference,
    NoCalls,
    NoTemplate,
}

/// What a checkpoint has beside its chat template.
pub(crate) struct Files<'a> {
    pub(crate) tokenizer: &'a Tokenizer,
    pub(crate) response_template: &'a Value,
}

impl Detection {
    /// Finds the format from a chat template alone, as far as `options` do not set it.
    pub fn of_template(template: &ChatTemplate, options: &LoadOptions) -> Self {
        Self::new(template, None, options)
    }

    pub(crate) fn new(
        template: &ChatTemplate,
        files: Option<Files>,
        options: &LoadOptions,
    ) -> Self {
        let evidence = Evidence::gather(template, files.as_ref().map(|files| files.tokenizer));
        let mut notes = Vec::new();
        let (draft, found_by) = match (&options.format, &options.tool_call_parser.0) {
            (Some(format), _) => (format.spec().clone(), FoundBy::Given),
            (None, Some(calls)) => (
                Known::new(&evidence).fit(&known::with_suffix(calls, &evidence)),
                FoundBy::GivenCalls,
            ),
            (None, None) => find(
                &evidence,
                files.map_or(&Value::Null, |files| files.response_template),
                &mut notes,
            ),
        };
        let format = match (&options.format, &options.reasoning_parser.0) {
            (Some(format), None) => Ok(format.clone()),
            (_, Some(reasoning)) => {
                with_reasoning_of(draft, known::with_suffix(reasoning, &evidence)).compile()
            }
            (None, None) => draft.compile(),
        };
        let (format, found_by) = match format {
            Ok(format) => (format, found_by),
            Err(error) => {
                notes.push(format!(
                    "the markers that were found make no valid format: {error}"
                ));
                (Format::plain(), FoundBy::NoCalls)
            }
        };
        if !matches!(found_by, FoundBy::Opener) {
            notes.extend(evidence.misreadings(&format));
        }
        Self {
            format,
            found_by,
            notes,
        }
    }

    /// For a base model, which has no chat template to go by.
    pub(crate) fn without_template(options: &LoadOptions) -> Self {
        let (format, found_by) = match options.given_format() {
            Some(format) => (format, FoundBy::Given),
            None => (Format::plain(), FoundBy::NoTemplate),
        };
        Self {
            format,
            found_by,
            notes: Vec::new(),
        }
    }

    pub(crate) fn add_note(&mut self, note: String) {
        self.notes.push(note);
    }

    /// The format. Where none was found, it is one that reads reasoning and answers but has no calls.
    pub fn format(&self) -> &Format {
        &self.format
    }

    /// Why it is this format, in a few words.
    pub fn reason(&self) -> &'static str {
        match self.found_by {
            FoundBy::Given => "given by --format",
            FoundBy::GivenCalls => {
                "given by --tool-call-parser, with the chat template's reasoning and turn tokens"
            }
            FoundBy::ResponseTemplate => {
                "described by the response_template in tokenizer_config.json"
            }
            FoundBy::RoundTrip => "a built-in format that reads back what the chat template writes",
            FoundBy::Opener => {
                "a built-in format whose call markers the chat template or the vocabulary has"
            }
            FoundBy::Inference => "derived from what the chat template writes, which it reads back",
            FoundBy::NoCalls => "the model's files show no calls that a format can read",
            FoundBy::NoTemplate => "the model has no chat template",
        }
    }

    /// What fell short, a line each: a chat template that the checkpoint lacks, a `response_template` that was not
    /// used, or a sample that the format misreads.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// If requests with tools cannot be served: why, and the remedy.
    pub fn tools_problem(&self) -> Option<&'static str> {
        if matches!(self.found_by, FoundBy::NoTemplate) {
            Some(NO_TEMPLATE)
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

impl LoadOptions {
    /// The format that these options make up with no model's files to go by, unless they name none.
    #[doc(hidden)]
    pub fn given_format(&self) -> Option<Format> {
        let calls = self.format.as_ref().or(self.tool_call_parser.0.as_ref());
        let (Some(calls), Some(reasoning)) = (calls, &self.reasoning_parser.0) else {
            return calls.or(self.reasoning_parser.0.as_ref()).cloned();
        };
        with_reasoning_of(calls.spec().clone(), reasoning.spec().clone())
            .compile()
            .ok()
    }
}

/// The checkpoint's own description, if it can be streamed and reads the template as well as any other format.
fn find(
    evidence: &Evidence,
    response_template: &Value,
    notes: &mut Vec<String>,
) -> (FormatSpec, FoundBy) {
    let (found, found_by) = from_template(evidence);
    if response_template.is_null() {
        return (found, found_by);
    }
    let described =
        response_template::draft(response_template, evidence).and_then(|mut described| {
            if described.calls.is_empty() && found.messages.is_none() {
                described.calls = found.calls.clone();
            }
            if described.content.is_empty() && found.messages.is_none() {
                described.content = found.content.clone();
            }
            described.call_id = found.call_id.clone();
            let trial = evidence.try_format(
                described
                    .compile()
                    .map_err(|error| format!("its format fails at {error}"))?,
            );
            let read_otherwise = evidence
                .round_trip(&found)
                .map(|trial| trial.read)
                .unwrap_or_default();
            match trial
                .misread
                .iter()
                .find(|probe| read_otherwise.contains(probe))
            {
                Some(probe) => Err(format!(
                    "it misreads {} as the chat template writes it",
                    probe.description()
                )),
                None => Ok(described),
            }
        });
    described
        .map(|draft| (draft, FoundBy::ResponseTemplate))
        .unwrap_or_else(|why| {
            notes.push(format!(
                "the checkpoint's response_template is not used: {why}"
            ));
            (found, found_by)
        })
}

fn from_template(evidence: &Evidence) -> (FormatSpec, FoundBy) {
    let known = Known::new(evidence);
    let without_calls = known.fit(&FormatSpec::named("plain"));
    let read = from_history(evidence, &known, &without_calls);
    if known.is_history_bare() {
        // CallSpec without markers are a weak sign, but a vocabulary is a weaker one, since other models share it.
        let opened = match &read {
            Some(_) => known.by_opener(|marker| evidence.instructions.contains(marker)),
            None => known.by_opener(|marker| evidence.mentions(marker)),
        };
        if let Some(draft) = opened {
            return (draft, FoundBy::Opener);
        }
    }
    read.unwrap_or((without_calls, FoundBy::NoCalls))
}

/// A known format, unless a derived one reads more of what the template writes.
fn from_history(
    evidence: &Evidence,
    known: &Known,
    without_calls: &FormatSpec,
) -> Option<(FormatSpec, FoundBy)> {
    let infer = || infer::format(evidence, without_calls);
    let Some((mut draft, trial)) = known.by_round_trip() else {
        return Some((infer()?.0, FoundBy::Inference));
    };
    let writes_alike = known.writes_alike(&draft);
    let Some((inferred, better)) = (!trial.misread.is_empty() || !writes_alike)
        .then(infer)
        .flatten()
    else {
        return Some((draft, FoundBy::RoundTrip));
    };
    // Templates file the text before a call in odd places, so that sample alone does not unseat a known format.
    let count = |trial: &RoundTrip| {
        trial
            .read
            .iter()
            .filter(|&&probe| probe != Probe::TextAndCall)
            .count()
    };
    if count(&better) > count(&trial) {
        return Some((inferred, FoundBy::Inference));
    }
    if !writes_alike && inferred.messages.is_none() {
        // Reading is lenient, but a grammar forces the first table, which has to be the template's way.
        let both = FormatSpec {
            calls: [inferred.calls, draft.calls.clone()].concat(),
            ..draft.clone()
        };
        if evidence
            .round_trip(&both)
            .is_some_and(|both| both.read.len() >= trial.read.len())
        {
            draft = both;
        }
    }
    Some((draft, FoundBy::RoundTrip))
}
