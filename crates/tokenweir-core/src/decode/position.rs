//! Where in the model's turn the decoder is, for those who steer what comes next.

use super::Decoder;
use super::machine::MachineState;
use crate::format::matcher::Matcher;
use crate::format::pattern::Hole;
use crate::stages::TextField;

/// Where the prompt and the output so far have left the model's turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Position {
    /// Nothing has been said, and the model may still open its reasoning.
    Start,
    /// Inside the reasoning.
    Reasoning,
    /// The reasoning is closed, and the answer has not begun.
    AfterReasoning,
    /// Inside the answer, with no call so far.
    Content,
    /// Between two messages, or inside the header of one.
    Header,
    /// Between a call's name and its closer.
    Call,
    /// After a call, and outside any reasoning.
    AfterCall,
    /// The output ends in text that could still mean two things: part of a marker, or a call that has no name yet.
    Undecided,
}

/// What opened the text that is being read.
#[derive(Clone, Copy, Debug)]
pub(super) enum TextOpener {
    /// The marker with this index.
    Marker(usize),
    /// A header with the label of the pattern with this index.
    Label(usize),
}

impl Decoder {
    /// Where the turn stands after all that has been pushed. It costs little, so it can be asked after every token.
    ///
    /// ```
    /// use tokenweir_core::{Decoder, Format, Lexicon, Options, Output, Position};
    ///
    /// let lexicon = Lexicon::from(Format::named("qwen3").unwrap());
    /// let mut decoder = Decoder::new(&lexicon, &Options::default(), "<think>\n");
    /// assert_eq!(decoder.position(), Position::Reasoning);
    /// decoder.push_text("Easy.</think>", &mut Output::default());
    /// assert_eq!(decoder.position(), Position::AfterReasoning);
    /// ```
    pub fn position(&self) -> Position {
        let has_output = self.tape.end() > self.tape.prompt_end;
        let unread = self.tape.from(self.at.max(self.tape.prompt_end));
        match self.state {
            _ if self.prompt_began_call && !has_output => Position::Call,
            MachineState::Header(_) if has_output => Position::Header,
            MachineState::Header(_) => Position::Start,
            MachineState::Call(_) | MachineState::Closing => Position::Call,
            MachineState::Text if unread.trim_ascii().is_empty() => self.position_in_text(),
            _ => Position::Undecided,
        }
    }

    fn position_in_text(&self) -> Position {
        if self.turn.field == TextField::Reasoning {
            Position::Reasoning
        } else if self.turn.has_calls {
            Position::AfterCall
        } else if self.stages.has_content() || self.turn.text_opener.is_some() {
            Position::Content
        } else if self.turn.has_closed_reasoning {
            Position::AfterReasoning
        } else {
            Position::Start
        }
    }

    /// The index of the pattern that opened the text, among the format's for `reasoning` at [`Position::Reasoning`]
    /// and among those for `content` at [`Position::Content`]. Text that no marker opened has none.
    #[doc(hidden)]
    pub fn open_pattern(&self) -> Option<usize> {
        let format = self.context.lexicon.format();
        let marker = match self.turn.text_opener? {
            TextOpener::Label(pattern) => return Some(pattern),
            TextOpener::Marker(index) => &format.syntax().markers[index],
        };
        let patterns = match self.turn.field {
            TextField::Reasoning => &format.spec().reasoning,
            TextField::Content => &format.spec().content,
        };
        patterns.iter().position(|pattern| {
            Matcher::new(Hole::Text.split(pattern).0).is_some_and(|open| open == marker.matcher)
        })
    }
}
