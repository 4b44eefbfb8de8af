//! Where in the model's turn a grammar takes over: after the prompt, or after part of an output. The decoder says where.

use std::sync::Arc;

use tokenweir_core::spec::{FormatSpec, is_marker};
use tokenweir_core::{Decoder, Lexicon, Options, Output, Position};

use crate::demand::Demand;
use crate::markers::{Markers, sides};

/// The [positions](Position) from which a grammar can start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Onset {
    /// The model may still open its reasoning.
    Start,
    /// Inside the reasoning pattern with this index.
    Reasoning(usize),
    AfterReasoning,
    /// Inside the content pattern with this index, or else in plain content.
    Content(Option<usize>),
}

impl Onset {
    fn of(decoder: &Decoder) -> Option<Self> {
        match decoder.position() {
            Position::Start => Some(Self::Start),
            Position::Reasoning => Some(Self::Reasoning(decoder.open_pattern().unwrap_or(0))),
            Position::AfterReasoning => Some(Self::AfterReasoning),
            Position::Content => Some(Self::Content(decoder.open_pattern())),
            _ => None,
        }
    }

    /// What closes the block that it is in.
    pub(crate) fn closer(self, spec: &FormatSpec) -> &str {
        let block = match self {
            Self::Reasoning(index) => spec.reasoning.get(index),
            Self::Content(Some(index)) => spec.content.get(index),
            _ => None,
        };
        block.map_or("", |block| sides(block).1)
    }
}

/// All that comes before a grammar's first token.
#[derive(Clone)]
pub(crate) struct Preamble {
    lexicon: Lexicon,
    options: Options,
    prompt: Arc<str>,
    output: String,
}

impl Preamble {
    pub(crate) fn new(lexicon: &Lexicon, request: &Options, prompt: &str) -> Self {
        // The other options hold back or drop text, and change no position.
        let mut options = Options::default();
        options.tools = request.tools.clone();
        options.continues_answer = request.continues_answer;
        Self {
            lexicon: lexicon.clone(),
            options,
            prompt: prompt.into(),
            output: String::new(),
        }
    }

    pub(crate) fn followed_by(&self, output: &str) -> Self {
        let mut longer = self.clone();
        longer.output.push_str(output);
        longer
    }

    fn decoder(&self) -> Decoder {
        Decoder::new(&self.lexicon, &self.options, &self.prompt)
    }

    pub(crate) fn onset_after_prompt(&self) -> Onset {
        match Onset::of(&self.decoder()) {
            None | Some(Onset::Start) if self.options.continues_answer => Onset::Content(None),
            onset => onset.unwrap_or(Onset::Start),
        }
    }

    /// There is none in a call or a constrained answer, nor where the output's last text could still mean two things.
    pub(crate) fn onset_after_output(&self, markers: &Markers, demand: &Demand) -> Option<Onset> {
        let (mut decoder, mut read) = (self.decoder(), Output::default());
        let is_in_phrase = |c: char| c.is_alphanumeric() || c == ' ' || c == '\'';
        let (earlier, last_words) = self
            .output
            .split_at(self.output.trim_end_matches(is_in_phrase).len());
        decoder.push_text(earlier, &mut read);
        let before_last_words = Onset::of(&decoder);
        decoder.push_text(last_words, &mut read);
        let has_begun_answer = !demand.allows_prose() && !read.content.trim().is_empty();
        // The decoder holds whitespace back, which may be the start of an answer that is not JSON.
        let is_reasoning = matches!(before_last_words, Some(Onset::Reasoning(_)));
        let ends_blank = self.output.trim().is_empty() || self.output.ends_with([' ', '\t']);
        let may_have_begun = demand.text_pattern().is_some() && ends_blank && !is_reasoning;
        if has_begun_answer || may_have_begun || !read.calls.is_empty() {
            return None;
        }
        if let Some(onset) = Onset::of(&decoder) {
            return Some(onset);
        }
        // After a whole closer the decoder may still wait, for a header or to see if the closer is quoted.
        let end = markers.format().end_of_reasoning();
        if end.is_some_and(|end| self.output.ends_with(&end)) {
            return Some(Onset::AfterReasoning);
        }
        // It also waits on words that may become `Here is my response:`. To a grammar they are text, unless words open calls.
        let words_open_calls = !markers
            .call_openers()
            .iter()
            .all(|opener| is_marker(opener));
        let is_in_text = matches!(
            before_last_words,
            Some(Onset::Reasoning(_) | Onset::Content(_))
        );
        before_last_words.filter(|_| is_in_text && !words_open_calls)
    }
}
