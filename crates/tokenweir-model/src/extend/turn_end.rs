//! Where the model's turn ends in a template's text, and how the model itself ended it.

use tokenweir_core::{Decoder, Event, Options, Position};

use super::SampledTurn;
use super::excerpt::{end_with_last_message, say};
use crate::{Conversation, Model, PastCall, Role};

/// How an output ended, which decides how much of the template's end of a turn it still needs.
pub(super) enum OutputEnd {
    /// With this end token. It needs none.
    Token(String),
    /// Cut off in reasoning that has this closer. It needs that, and the end token.
    InReasoning(String),
    /// Cut off in text. It needs all that the template writes after an answer's last word.
    InText,
    /// Cut off elsewhere. It needs only the end token, so that half a call does not look whole.
    InMarkup,
    /// The template's turn stands for no output, and all of it is left out.
    Absent,
}

impl OutputEnd {
    pub(super) fn of(model: &Model, turn: &SampledTurn<'_>, calls: &[PastCall]) -> Self {
        let (lexicon, format) = (model.lexicon(), model.lexicon().format());
        if let Some(token) = turn
            .end_id(model)
            .and_then(|id| lexicon.vocabulary().text(id))
        {
            return Self::Token(token.to_owned());
        }
        if !calls.is_empty() {
            return Self::InMarkup;
        }
        match (last_position(model, turn), format.end_of_reasoning()) {
            // A message of reasoning is closed as any other is.
            (Position::Reasoning, _) if format.spec().messages.is_some() => Self::InText,
            (Position::Reasoning, Some(closer)) => Self::InReasoning(closer),
            (Position::Content, _) => Self::InText,
            _ => Self::InMarkup,
        }
    }
}

/// Where the output stood when the decoder last knew.
fn last_position(model: &Model, turn: &SampledTurn<'_>) -> Position {
    let prompt_end = model.tokenizer().decode(turn.prompt_end());
    let mut decoder = Decoder::new(model.lexicon(), &Options::default(), &prompt_end);
    let mut known = decoder.position();
    for &id in turn.output {
        decoder.push_token(id, &mut |_: Event<'_>| {});
        if decoder.position() != Position::Undecided {
            known = decoder.position();
        }
    }
    known
}

/// The tokens that a template puts around the assistant's turns.
#[derive(Debug)]
pub(super) struct TurnMarkers {
    /// All at which the model stops. Some open the next turn, as GLM's `<|observation|>` does.
    end_tokens: Vec<String>,
    /// Those that only close a turn, so that any end token of the model's does as well.
    closers: Vec<String>,
    /// What opens the assistant's turn.
    opening: String,
}

impl TurnMarkers {
    pub(super) fn probe(model: &Model, word: &str) -> Self {
        let (lexicon, format) = (model.lexicon(), model.lexicon().format());
        let end_ids = lexicon.end_ids().iter();
        let end_tokens = end_ids.filter_map(|&id| lexicon.vocabulary().text(id));
        let end_tokens = end_tokens.chain(format.end_tokens().iter().map(String::as_str));
        let end_tokens = end_tokens.filter(|token| !token.is_empty());
        let end_tokens = Vec::from_iter(end_tokens.map(str::to_owned));

        let render = |conversation: &_| model.template().render(conversation).unwrap_or_default();
        let mut chat = Conversation::new(vec![say(Role::User, "Text")]);
        let prompt = render(&chat);
        end_with_last_message(&mut chat);
        let opening = prompt.strip_prefix(&render(&chat)).unwrap_or_default();
        chat.messages.push(say(Role::Assistant, word));
        let answered = render(&chat);
        let answer_tail = answered.rsplit(word).next().unwrap_or_default();

        let answer_closer = first_of(&end_tokens, answer_tail).map(|(_, token)| token);
        let messages = format.spec().messages.iter();
        let message_closers = messages.flat_map(|messages| messages.end.iter());
        Self {
            closers: message_closers.chain(answer_closer).cloned().collect(),
            opening: opening.to_owned(),
            end_tokens,
        }
    }

    /// How much of `tail`, the text after a turn's last word, the output stands for. `finished_tail` is that text where no
    /// message follows.
    pub(super) fn turn_length(&self, tail: &str, finished_tail: &str, end: &OutputEnd) -> usize {
        let end_token = first_of(&self.end_tokens, finished_tail);
        let before_end = &finished_tail[..end_token.map_or(finished_tail.len(), |(at, _)| at)];
        let shared = tail.chars().zip(before_end.chars());
        let shared = shared.take_while(|(own, finished)| own == finished);
        let body_length: usize = shared.map(|(character, _)| character.len_utf8()).sum();

        let own_end = match end {
            OutputEnd::InText => return 0,
            OutputEnd::InReasoning(_) | OutputEnd::InMarkup => return body_length,
            OutputEnd::Token(token) => Some(token),
            OutputEnd::Absent => end_token.map(|(_, token)| token),
        };
        let rest = tail[body_length..].trim_start();
        let mut closers = own_end.into_iter().chain(&self.closers);
        let after_closer = closers.find_map(|closer| rest.strip_prefix(closer.as_str()));
        after_closer.map_or(body_length, |after| tail.len() - after.len())
    }

    /// Where the assistant's last turn in a text begins.
    pub(super) fn last_opening_in(&self, text: &str) -> Option<usize> {
        text.rfind(&self.opening)
            .filter(|_| !self.opening.is_empty())
    }
}

/// The first of these tokens in a text, with its place.
fn first_of<'a>(tokens: &'a [String], text: &str) -> Option<(usize, &'a String)> {
    let found = tokens
        .iter()
        .filter_map(|token| Some((text.find(token)?, token)));
    found.min()
}
