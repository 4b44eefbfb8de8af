//! Where in the model's turn a grammar takes over: after the prompt, or after part of an output.

use tokenweir_core::Format;
use tokenweir_core::layout::left_open;

use crate::markers::{Markers, sides};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    /// The model may still open its reasoning.
    Start,
    /// Inside the reasoning pattern with this index.
    Reasoning(usize),
    AfterReasoning,
    /// Inside the content pattern with this index, or else in plain content.
    Content(Option<usize>),
}

impl Place {
    pub(crate) fn after_prompt(
        prompt: &str,
        format: &Format,
        markers: &Markers,
        continues_answer: bool,
    ) -> Self {
        let open = left_open(prompt, format, continues_answer);
        let start = markers
            .spec()
            .messages
            .iter()
            .flat_map(|messages| &messages.start)
            .find_map(|start| open?.strip_prefix(start.as_str()));
        match start.or(open).map(|open| Self::opened_by(open, markers)) {
            Some(Some((place, _))) => place,
            _ if continues_answer => Self::Content(None),
            Some(None) => Self::Start,
            None => Self::AfterReasoning,
        }
    }

    /// The block that `text` begins by opening, and the text inside it.
    fn opened_by<'t>(text: &'t str, markers: &Markers) -> Option<(Self, &'t str)> {
        let find = |blocks: &[String]| {
            let openers = blocks.iter().map(|block| sides(block).0.trim()).enumerate();
            let mut openers = openers.filter(|(_, opener)| !opener.is_empty());
            openers
                .find_map(|(index, opener)| Some((index, text.trim_start().strip_prefix(opener)?)))
        };
        let reasoning =
            find(&markers.spec().reasoning).map(|(index, inside)| (Self::Reasoning(index), inside));
        reasoning.or_else(|| {
            find(&markers.spec().content)
                .map(|(index, inside)| (Self::Content(Some(index)), inside))
        })
    }

    /// The place after `output`, if that ends in reasoning or in content and no call has begun.
    pub(crate) fn after_output(self, output: &str, markers: &Markers) -> Option<Self> {
        let openers = markers.call_openers();
        let starts = markers
            .spec()
            .messages
            .iter()
            .flat_map(|messages| &messages.start);
        let mut all = openers
            .iter()
            .chain(starts)
            .map(String::as_str)
            .chain(markers.text_markers());
        // An opener may be the first token of other markers too.
        let unmarked = markers
            .text_markers()
            .fold(output.to_owned(), |text, marker| text.replace(marker, " "));
        let has_call = openers
            .iter()
            .any(|opener| unmarked.contains(opener.as_str()));
        if has_call || all.any(|marker| ends_inside(output, marker)) {
            return None;
        }
        match markers.spec().message_start() {
            Some(start) => {
                let mut messages = output.split(start);
                let first = self.inside(messages.next()?, markers)?;
                let (place, text) =
                    messages.try_fold(first, |_, message| Self::opened_by(message, markers))?;
                let closer = place.closer(markers).trim();
                (closer.is_empty() || !text.contains(closer)).then_some(place)
            }
            None => self.after_blocks(output, markers),
        }
    }

    fn inside<'t>(self, output: &'t str, markers: &Markers) -> Option<(Self, &'t str)> {
        if matches!(self, Self::Start | Self::AfterReasoning) {
            Self::opened_by(output, markers)
        } else {
            Some((self, output))
        }
    }

    fn after_blocks(self, output: &str, markers: &Markers) -> Option<Self> {
        let (place, text) = self.inside(output, markers).unwrap_or((self, output));
        match (place, text.split_once(place.closer(markers).trim())) {
            (Self::Reasoning(_), Some((_, answer))) => {
                Self::AfterReasoning.after_blocks(answer, markers)
            }
            (Self::Reasoning(_) | Self::Content(_), _) => Some(place),
            _ if text.trim().is_empty() => Some(place),
            // A bracket may begin a bare call.
            _ => (!text.trim_start().starts_with(['{', '['])).then_some(Self::Content(None)),
        }
    }

    /// What closes the block that this place is in.
    pub(crate) fn closer(self, markers: &Markers) -> &str {
        match self {
            Self::Reasoning(index) => sides(&markers.spec().reasoning[index]).1,
            Self::Content(Some(index)) => sides(&markers.spec().content[index]).1,
            _ => "",
        }
    }
}

fn ends_inside(output: &str, marker: &str) -> bool {
    marker
        .char_indices()
        .skip(1)
        .any(|(len, _)| output.ends_with(&marker[..len]))
}
