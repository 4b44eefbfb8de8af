//! The tokens that end the model's turn, and the others that stand between turns.

use tokenweir_core::spec::{FormatSpec, Patterns};

use super::evidence::{Evidence, SampleTurn};
use super::markup::{Markup, between};
use super::probes::{ANSWER, FOLLOW_UP, Probe, ProbeRenderer, TOOLS, VALUES, say};
use crate::Role;

#[derive(Debug)]
pub(super) struct Turns {
    ends: Patterns,
    /// Those of them at which the checkpoint's own settings stop.
    stated_ends: Vec<String>,
    others: Patterns,
    /// The answer and what leads up to it, in a turn that is no longer the last.
    pub(super) past_answer: String,
}

impl Turns {
    /// `samples` still run to the end of their transcripts.
    pub(super) fn find(
        renderer: &ProbeRenderer,
        markup: &Markup,
        samples: &[SampleTurn],
        stated_ends: Vec<String>,
    ) -> Self {
        let opening = renderer.prompt(&[], None).unwrap_or_default();
        let sample = |probe| samples.iter().find(|sample| sample.probe == probe);
        let tail = |sample: &SampleTurn| sample.text[sample.last_word_end()..].to_owned();
        let mut ends = Patterns::from_iter(&stated_ends);

        let chat = renderer
            .prompt(
                &[renderer.turn(Probe::Answer), say(Role::User, FOLLOW_UP)],
                None,
            )
            .unwrap_or_default();
        let to_user = markup.markers(between(&chat, ANSWER, FOLLOW_UP).unwrap_or_default());
        let answer_tail = sample(Probe::Answer).map(tail).unwrap_or_default();
        let answer_tail = without_opening(markup.markers(&answer_tail), &markup.markers(&opening));
        let shared = answer_tail
            .iter()
            .zip(&to_user)
            .take_while(|(last, past)| last == past)
            .count();
        let closing = if shared > 0 {
            &answer_tail[..shared]
        } else {
            &answer_tail
        };
        if !closing.iter().any(|marker| ends.has(marker)) {
            // With nothing to close its turn, a model stops by opening the next.
            ends.add(*closing.last().or(to_user.first()).unwrap_or(&""));
        }

        if let Some(call) =
            sample(Probe::OneCall).filter(|call| !ends.iter().any(|end| tail(call).contains(end)))
        {
            let mut result = say(Role::Tool, FOLLOW_UP);
            result.call_id = Some(renderer.call_id(0));
            let answered = renderer
                .prompt(&[renderer.turn(Probe::OneCall), result], None)
                .unwrap_or_default();
            let to_result =
                markup.markers(between(&answered, VALUES[0], FOLLOW_UP).unwrap_or_default());
            let call_tail = tail(call);
            let call_tail = markup.markers(&call_tail);
            let joint =
                sample(Probe::TwoCalls).and_then(|two| between(&two.text, TOOLS[0], TOOLS[1]));
            let header = markup.unit_texts(&call.prompt).pop().unwrap_or_default();
            let closes_each_call = |marker: &&&str| {
                joint.is_some_and(|joint| joint.contains(**marker) && !joint.contains(header))
            };
            let own_end = call_tail
                .last()
                .filter(|marker| !closing.is_empty() && !closes_each_call(marker));
            ends.add(*own_end.or(to_result.get(call_tail.len())).unwrap_or(&""));
        }

        let others = to_user
            .into_iter()
            .chain(markup.markers(&opening))
            .collect();
        let past_answer = chat
            .split_inclusive(ANSWER)
            .next()
            .unwrap_or_default()
            .to_owned();
        Self {
            ends,
            stated_ends,
            others,
            past_answer,
        }
    }

    pub(super) fn ends(&self) -> &Patterns {
        &self.ends
    }

    /// Takes the end of the turn off a sample. False if the template made two turns of it.
    pub(super) fn cut(&self, sample: &mut SampleTurn) -> bool {
        let from = sample.last_word_end();
        let end = self
            .ends
            .iter()
            .filter_map(|end| sample.text[from..].find(end))
            .min();
        sample
            .text
            .truncate(end.map_or(sample.text.len(), |end| from + end));
        let joint =
            between(&sample.text, TOOLS[0], TOOLS[1]).or(between(&sample.text, ANSWER, TOOLS[0]));
        !self
            .ends
            .iter()
            .any(|end| joint.is_some_and(|joint| joint.contains(end)))
            && !self.stated_ends.iter().any(|end| sample.text.contains(end))
    }
}

/// The markers after a turn, less those of the next one, which some templates open whether or not they are asked to.
fn without_opening<'a>(mut tail: Vec<&'a str>, opening: &[&str]) -> Vec<&'a str> {
    // The first of the opening's markers may be what ends a turn.
    let header = opening.get(1..).unwrap_or_default();
    if tail.len() > header.len() && tail.ends_with(header) {
        tail.truncate(tail.len() - header.len());
    }
    tail
}

impl Evidence<'_> {
    /// Gives a draft the checkpoint's own end and turn tokens, and keeps those of its own that the checkpoint has.
    pub(super) fn fit_turns(&self, draft: &mut FormatSpec) {
        draft.end_tokens.retain(|token| self.mentions(token));
        let mut patterns: Vec<_> = draft.markup().cloned().collect();
        draft
            .turn_tokens
            .retain(|token| self.mentions(token) || patterns.iter().any(|own| own.contains(token)));
        patterns.extend_from_slice(&draft.turn_tokens);
        let is_part = |token: &str| patterns.iter().any(|pattern| pattern.contains(token));
        for token in self.turns.ends.iter() {
            if self
                .samples
                .iter()
                .any(|sample| sample.text.contains(token))
            {
                // The model goes on after it, so it cannot stop there.
                draft.end_tokens.retain(|end| end != token);
                draft.turn_tokens.add(token);
            } else if !is_part(token) {
                draft.end_tokens.add(token);
            }
        }
        for token in self
            .turns
            .others
            .iter()
            .filter(|token| !is_part(token) && self.is_control(token))
        {
            if !draft.end_tokens.has(token) {
                draft.turn_tokens.add(token);
            }
        }
    }

    /// Whether a marker is safe to take out of any text. With no vocabulary, one like `<user>` may as well be XML.
    fn is_control(&self, marker: &str) -> bool {
        match &self.tokens {
            Some(tokens) => tokens.contains(&marker),
            None => {
                let inside = marker.trim_start_matches(['<', '/']).trim_end_matches('>');
                !inside.chars().all(char::is_alphanumeric) && !marker.contains([' ', '"', '{', '}'])
            }
        }
    }
}
