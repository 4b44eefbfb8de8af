//! What follows a turn that the model generated, so that the next prompt can keep that turn's ids as they were sampled.
//!
//! No model has code of its own here. The template renders an `excerpt` of the conversation in which the turn is a marker
//! word, and the new part is what stands after the end of that turn.

mod call_ids;
mod excerpt;
mod reach;
mod spelled;
mod turn_end;

use std::ops::Range;

use ahash::RandomState;

use self::call_ids::CallIdReader;
use self::excerpt::{Excerpt, MARKED_ARGUMENTS_KEY};
use self::reach::TemplateReach;
use self::spelled::SpelledPrompt;
use self::turn_end::{OutputEnd, TurnMarkers};
use crate::{Conversation, HistoryMend, Message, Model, Prompt, PromptError, Role};

/// How much of a prompt is searched for the opener of its reasoning.
const PROMPT_END_TOKENS: usize = 8192;

/// A turn of a conversation, as an engine saw and generated it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SampledTurn<'a> {
    /// The assistant's messages that the output became. Most clients make one.
    pub messages: Range<usize>,
    /// The ids of the prompt that it followed, or of that prompt's end.
    pub prompt: &'a [u32],
    /// The ids that were generated, with the one that ended the turn, if any did.
    pub output: &'a [u32],
}

impl<'a> SampledTurn<'a> {
    /// A turn with these fields.
    pub fn new(messages: Range<usize>, prompt: &'a [u32], output: &'a [u32]) -> Self {
        Self {
            messages,
            prompt,
            output,
        }
    }

    fn prompt_end(&self) -> &'a [u32] {
        &self.prompt[self.prompt.len().saturating_sub(PROMPT_END_TOKENS)..]
    }

    fn end_id(&self, model: &Model) -> Option<u32> {
        let last = self.output.last().copied();
        last.filter(|id| model.lexicon().end_ids().contains(id))
    }
}

/// Extends a model's sequences of ids. Making one probes the chat template, so keep it with its model.
///
/// ```no_run
/// # use tokenweir_model::{Conversation, Extender, Model, PromptError, SampledTurn};
/// # fn example(model: &Model, conversation: &Conversation, prompt: &[u32], output: &[u32]) -> Result<(), PromptError> {
/// // Message 1 is what the model generated, and the messages after it are new.
/// let turn = SampledTurn::new(1..2, prompt, output);
/// let next = match Extender::new(model).new_part(model, "", conversation, &turn, usize::MAX)? {
///     Some(new_part) => [prompt, output, &new_part.ids].concat(),
///     None => model.prompt(conversation)?.ids,
/// };
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Extender {
    /// It stands for the turn in an excerpt. It is random, so that no conversation has it.
    marker_word: String,
    reach: TemplateReach,
    turn_markers: TurnMarkers,
    call_ids: Option<CallIdReader>,
}

impl Extender {
    /// Probes a model's template.
    pub fn new(model: &Model) -> Self {
        let marker_word = format!("q{:x}q", RandomState::new().hash_one(0));
        Self {
            reach: TemplateReach::probe(model, &marker_word),
            turn_markers: TurnMarkers::probe(model, &marker_word),
            call_ids: CallIdReader::of(model.lexicon().format()),
            marker_word,
        }
    }

    /// The ids to put after a turn's prompt and output: what closes the turn if it was cut off, the conversation's later
    /// messages, and the opening of the next turn. Their text is enough of a prompt to decode the next output with, and
    /// the places of their images count from their first id.
    ///
    /// There is none if the template cannot show the later messages apart from the turn, as when the assistant's message
    /// comes next. `owner` and `context_length` are those of [`Model::prompt_for_context`].
    pub fn new_part(
        &self,
        model: &Model,
        owner: &str,
        conversation: &Conversation,
        turn: &SampledTurn<'_>,
        context_length: usize,
    ) -> Result<Option<Prompt>, PromptError> {
        if !ends_assistants_turn(conversation, &turn.messages) {
            return Ok(None);
        }
        if conversation.continue_last && turn.messages.end == conversation.messages.len() {
            return Ok(resume(
                model,
                turn,
                &conversation.messages[turn.messages.clone()],
            ));
        }
        let (word, format) = (&self.marker_word, model.lexicon().format());
        let mut excerpt = Excerpt::new(conversation, turn.messages.clone(), word);
        let read_ids = |reader: &CallIdReader| {
            reader.read(&model.tokenizer().decode(turn.output), excerpt.calls())
        };
        let written_ids = self.call_ids.as_ref().map(read_ids).unwrap_or_default();
        let mut mends = Vec::new();
        if written_ids.is_empty() {
            mends = excerpt.order_results();
        }
        if self.call_ids.is_some() {
            excerpt.shape_call_ids(format, written_ids);
        }
        let output_end = OutputEnd::of(model, turn, excerpt.calls());
        let call_count = excerpt.calls().len();
        let context = self.reach.context_for(&excerpt);
        let (continued, finished) = excerpt.into_conversations(context);

        let continued = model.prompt_for_context(owner, &continued, context_length)?;
        let finished = model.prompt_for_context(owner, &finished, context_length)?;
        let spell = |prompt| SpelledPrompt::new(model, prompt);
        let (Some(continued), Some(finished)) = (spell(continued), spell(finished)) else {
            return Ok(None);
        };
        let kept = self.kept_text(&continued, finished.text(), call_count, &output_end);
        let Some(kept) = kept else { return Ok(None) };
        let mut new_part = continued.keep(&output_end, kept)?;
        mends.retain(|mend| !new_part.mends.contains(mend));
        new_part.mends.append(&mut mends);
        Ok(Some(new_part))
    }

    /// The stretches of an excerpt's text that are not the marked turn's, nor before it.
    fn kept_text(
        &self,
        continued: &SpelledPrompt<'_>,
        finished: &str,
        call_count: usize,
        output_end: &OutputEnd,
    ) -> Option<Vec<Range<usize>>> {
        let (text, word) = (continued.text(), self.marker_word.as_str());
        let (_, finished_tail) = finished.rsplit_once(word)?;
        let mut marks = text.match_indices(word).map(|(at, _)| at..at + word.len());
        let own_marks = Vec::from_iter(marks.by_ref().take(call_count.max(1)));
        if own_marks.len() < call_count.max(1) {
            return None;
        }
        let after_turn = |mark: &Range<usize>, end: &OutputEnd| {
            let tail = &text[mark.end..];
            mark.end + self.turn_markers.turn_length(tail, finished_tail, end)
        };

        let mut kept = Vec::new();
        let mut end = output_end;
        // A template that takes one call a turn has put a result between each call and the next.
        if continued.mends().contains(&HistoryMend::CallsSeparated) {
            for pair in own_marks.windows(2) {
                let start = after_turn(&pair[0], end);
                let between = text.get(start..pair[1].start)?;
                let result = &between[..self.turn_markers.last_opening_in(between)?];
                // The next result brings its own padding between turns.
                let padding = &result[..result.len() - result.trim_start().len()];
                let result = result.strip_suffix(padding).unwrap_or(result);
                kept.push(start..start + result.len());
                end = &OutputEnd::Absent;
            }
        }
        // The note for a second result to one call quotes that call's arguments.
        let mut start = after_turn(own_marks.last()?, end);
        for mark in marks {
            let quoted = text[..mark.start].strip_suffix(MARKED_ARGUMENTS_KEY)?;
            kept.push(start..quoted.len());
            start = mark.end + r#""}"#.len();
        }
        kept.push(start..text.len());
        Some(kept)
    }
}

/// The empty new part of a turn that goes on where it was cut off. There is none unless its ids end just where the messages do:
/// a stop sequence, half a call or half a character may follow what the client got, and the client may have added to that.
fn resume(model: &Model, turn: &SampledTurn<'_>, messages: &[Message]) -> Option<Prompt> {
    let last = messages.last()?;
    let content = Some(last.content.concat()).filter(|content| !content.is_empty());
    let prefill = content.or_else(|| last.reasoning.clone())?;
    let text = model
        .tokenizer()
        .decode(&[turn.prompt_end(), turn.output].concat());
    let is_open =
        turn.end_id(model).is_none() && messages.iter().all(|message| message.calls.is_empty());
    let ends_alike = text.ends_with(&prefill) && !text.ends_with(char::REPLACEMENT_CHARACTER);
    (is_open && ends_alike).then(|| Prompt {
        text,
        ids: Vec::new(),
        images: Vec::new(),
        mends: Vec::new(),
    })
}

/// Whether these messages are the assistant's, and the next is not.
fn ends_assistants_turn(conversation: &Conversation, turn: &Range<usize>) -> bool {
    let is_assistants = |index: usize| {
        let message = conversation.messages.get(index);
        message.is_some_and(|message| message.role == Role::Assistant)
    };
    !turn.is_empty() && turn.clone().all(is_assistants) && !is_assistants(turn.end)
}
