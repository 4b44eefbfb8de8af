//! What a checkpoint's files show of its model's output: sample turns, the tokens around them, and any other marker.

use serde_json::Value;
use tokenweir_core::spec::FormatSpec;
use tokenweir_core::{Call, Decoder, Finish, Format, Lexicon, Options, Output, Tool};

use super::markup::{Markup, between, common_prefix, literals};
use super::probes::{self, ANSWER, Probe, ProbeRenderer, THOUGHT, TOOLS};
use super::turns::Turns;
use crate::{ChatTemplate, Tokenizer};

/// A turn as the template writes it, cut to what the model would have generated.
#[derive(Debug)]
pub(super) struct SampleTurn {
    pub(super) probe: Probe,
    /// The prompt's end, from the user's last word on.
    pub(super) prompt: String,
    pub(super) text: String,
    /// What it is to decode to.
    pub(super) says: Output,
}

pub(super) struct Evidence<'a> {
    pub(super) renderer: ProbeRenderer<'a>,
    pub(super) markup: Markup,
    pub(super) turns: Turns,
    pub(super) samples: Vec<SampleTurn>,
    pub(super) source: &'a str,
    /// The prompt for a request with tools, with and without a system message.
    pub(super) instructions: String,
    /// The tokenizer's control tokens, if there is a tokenizer.
    pub(super) tokens: Option<Vec<&'a str>>,
    /// All of the above that can spell a marker.
    everything: String,
    options: Options,
}

impl<'a> Evidence<'a> {
    pub(super) fn gather(template: &'a ChatTemplate, tokenizer: Option<&'a Tokenizer>) -> Self {
        let (renderer, source) = (ProbeRenderer::new(template), template.source());
        let tokens =
            tokenizer.map(|tokenizer| Vec::from_iter(tokenizer.added_tokens().control_tokens()));
        let named = template.special_tokens().values().map(String::as_str);
        let all_tokens: Vec<_> = named.chain(tokens.iter().flatten().copied()).collect();
        let instructions: String = [None, Some("Be brief.")]
            .into_iter()
            .flat_map(|s| renderer.first_prompt(s))
            .collect();
        let prompts =
            [None, Some(true)].map(|thinking| renderer.prompt(&[], thinking).unwrap_or_default());
        let render = |probe: Probe| {
            let turn = renderer.turn(probe);
            let thinks = turn.reasoning.is_some();
            Some((
                probe,
                &prompts[usize::from(thinks)],
                renderer.transcript(&[turn], thinks.then_some(true))?,
            ))
        };
        let renderings: Vec<_> = Probe::ALL.into_iter().filter_map(render).collect();

        let rendered = renderings.iter().map(|(.., text)| text.as_str());
        let written = Vec::from_iter(
            [source, &instructions, &prompts[1]]
                .into_iter()
                .chain(rendered),
        )
        .join("\n");
        let in_use = all_tokens.iter().filter(|token| written.contains(**token));
        let markup = Markup::new(in_use.map(|&token| token.to_owned()).collect());
        let everything = [written, all_tokens.join("\n")].join("\n");

        let uncut = renderings
            .iter()
            .filter_map(|(probe, prompt, text)| SampleTurn::new(*probe, prompt, text, &markup));
        let mut samples: Vec<_> = uncut.collect();
        let turns = Turns::find(
            &renderer,
            &markup,
            &samples,
            stated_ends(template, tokenizer),
        );
        samples.retain_mut(|sample| turns.cut(sample));
        drop_twin(&mut samples);
        let mut options = Options::default();
        options.tools = TOOLS
            .map(|name| Tool::new(name, probes::parameters()))
            .into();
        Self {
            renderer,
            markup,
            turns,
            samples,
            source,
            instructions,
            tokens,
            everything,
            options,
        }
    }

    pub(super) fn sample(&self, probe: Probe) -> Option<&SampleTurn> {
        self.samples.iter().find(|sample| sample.probe == probe)
    }

    pub(super) fn text(&self, probe: Probe) -> Option<&str> {
        self.sample(probe).map(|sample| sample.text.as_str())
    }

    /// Whether the template or the vocabulary has this text anywhere.
    pub(super) fn mentions(&self, marker: &str) -> bool {
        self.everything.contains(marker)
    }

    /// The word that they have after `stem`.
    pub(super) fn word_after(&self, stem: &str) -> Option<&str> {
        let mut words = self.everything.split(stem).skip(1).flat_map(|rest| {
            rest.split(|c: char| !c.is_alphanumeric() && c != '_')
                .next()
        });
        words.find(|word| !word.is_empty())
    }

    /// Whether they have the opener or the closer of a pattern around `{text}`.
    pub(super) fn mentions_block(&self, pattern: &str) -> bool {
        literals(pattern).iter().any(|marker| self.mentions(marker))
    }

    /// Decodes every sample by a draft, and compares with what the template was given.
    pub(super) fn round_trip(&self, draft: &FormatSpec) -> Option<RoundTrip> {
        draft.compile().ok().map(|format| self.try_format(format))
    }

    pub(super) fn try_format(&self, format: Format) -> RoundTrip {
        let lexicon = Lexicon::from(format.clone());
        let (read, misread): (Vec<_>, Vec<_>) = self
            .samples
            .iter()
            .partition(|sample| sample.is_read_by(&lexicon, &self.options));
        let probes =
            |samples: Vec<&SampleTurn>| samples.iter().map(|sample| sample.probe).collect();
        RoundTrip {
            format,
            read: probes(read),
            misread: probes(misread),
        }
    }

    /// A note on the samples that a format misreads, with the first of them.
    pub(super) fn misreadings(&self, format: &Format) -> Option<String> {
        let misread = self.try_format(format.clone()).misread;
        let first = self.sample(*misread.first()?)?;
        let (count, total, what) = (misread.len(), self.samples.len(), first.probe.description());
        Some(format!(
            "{count} of {total} sample turns of the chat template do not read back, such as {what}: {:?}",
            first.text
        ))
    }
}

/// Some templates have one place for both the reasoning and the text before a call, and so one of these samples lies.
fn drop_twin(samples: &mut Vec<SampleTurn>) {
    let lead = |probe, word| {
        let sample = samples.iter().find(|sample| sample.probe == probe)?;
        Some((
            [&sample.prompt, sample.text.split_once(word)?.0].concat(),
            between(&sample.text, word, TOOLS[0]),
        ))
    };
    let Some(text) = lead(Probe::TextAndCall, ANSWER)
        .filter(|text| Some(text) == lead(Probe::ReasonedCall, THOUGHT).as_ref())
    else {
        return;
    };
    let is_answer = lead(Probe::Answer, ANSWER).is_some_and(|answer| answer.0 == text.0);
    let false_one = if is_answer {
        Probe::ReasonedCall
    } else {
        Probe::TextAndCall
    };
    samples.retain(|sample| sample.probe != false_one);
}

/// How a format did on the samples.
pub(super) struct RoundTrip {
    pub(super) format: Format,
    pub(super) read: Vec<Probe>,
    pub(super) misread: Vec<Probe>,
}

impl RoundTrip {
    /// Whether answers and calls come back. Not every sample need: some templates write values that nothing can read.
    pub(super) fn holds(&self) -> bool {
        let reads_call = [Probe::OneCall, Probe::Number]
            .iter()
            .any(|probe| self.read.contains(probe));
        reads_call && !self.misread.contains(&Probe::Answer)
    }
}

impl SampleTurn {
    /// The turn that follows `prompt` in `transcript`, unless the template dropped the point of the probe.
    fn new(probe: Probe, prompt: &str, transcript: &str, markup: &Markup) -> Option<Self> {
        let (header, text) = transcript.split_at(header_len(prompt, transcript, markup));
        // What opens reasoning may be in the prompt alone.
        let prompt = if text.trim_start().starts_with(THOUGHT) && prompt.starts_with(header) {
            prompt
        } else {
            header
        };
        let says = probe.output();
        let shows = |word: &str| word.is_empty() || text.contains(word);
        if !shows(&says.reasoning)
            || !shows(&says.content)
            || !says.calls.iter().all(|call| shows(&call.name))
        {
            return None;
        }
        Some(Self {
            probe,
            prompt: prompt.to_owned(),
            text: text.to_owned(),
            says,
        })
    }

    /// Where the last of the probe's words ends.
    pub(super) fn last_word_end(&self) -> usize {
        let number = probes::NUMBER.to_string();
        let words = [THOUGHT, ANSWER, &number]
            .into_iter()
            .chain(TOOLS)
            .chain(probes::VALUES);
        words
            .filter_map(|word| Some(self.text.rfind(word)? + word.len()))
            .max()
            .unwrap_or(0)
    }

    fn is_read_by(&self, lexicon: &Lexicon, options: &Options) -> bool {
        // A history may leave out the reasoning that its prompt opens, closer and all, which the model would not.
        let is_unmarked = !lexicon
            .format()
            .reasoning_markers()
            .any(|marker| self.text.contains(marker));
        let opens = lexicon
            .format()
            .reasoning_markers()
            .any(|marker| self.prompt.trim_end().ends_with(marker));
        let prompt = if opens && is_unmarked && self.says.reasoning.is_empty() {
            ""
        } else {
            &self.prompt
        };
        let (mut decoder, mut read) = (Decoder::new(lexicon, options, prompt), Output::default());
        decoder.push_text(&self.text, &mut read);
        decoder.finish(Finish::Stop, &mut read);
        let meaning = |call: &Call| {
            (
                call.name.clone(),
                serde_json::from_str::<Value>(&call.arguments).ok(),
            )
        };
        read.reasoning.trim() == self.says.reasoning
            && read.content.trim() == self.says.content
            && read
                .calls
                .iter()
                .map(meaning)
                .eq(self.says.calls.iter().map(meaning))
    }
}

/// How much of a transcript is the prompt's. A prompt may have more than the history does, such as an opened block.
fn header_len(prompt: &str, transcript: &str, markup: &Markup) -> usize {
    let (mut rest, mut unmatched) = (transcript, prompt);
    for unit in markup.units(prompt) {
        if let Some(after) = rest.trim_start().strip_prefix(&prompt[unit.clone()]) {
            (rest, unmatched) = (after, &prompt[unit.end..]);
        }
    }
    let space = &unmatched[..unmatched.len() - unmatched.trim_start().len()];
    transcript.len() - rest.len() + common_prefix(space, rest)
}

/// The tokens at which the checkpoint's own settings end a generation.
fn stated_ends(template: &ChatTemplate, tokenizer: Option<&Tokenizer>) -> Vec<String> {
    let in_vocabulary = tokenizer
        .map(Tokenizer::vocabulary)
        .into_iter()
        .flat_map(|vocabulary| {
            let ends = (0..vocabulary.len() as u32)
                .filter(|&id| vocabulary.kind(id) == tokenweir_core::TokenKind::End);
            ends.filter_map(|id| vocabulary.text(id))
        });
    let named = template
        .special_tokens()
        .get("eos_token")
        .map(String::as_str);
    named
        .into_iter()
        .chain(in_vocabulary)
        .filter(|token| !token.trim().is_empty())
        .map(str::to_owned)
        .collect()
}
