//! A prompt that ends inside the assistant's last message.

use tokenweir_core::{Format, Output};

use super::mend::{History, PromptEnd};
use crate::{Conversation, PromptError, Role};

/// Put after the text that is to be continued, to find where the prompt has to end.
const CONTINUE_HERE: &str = "CONTINUE_FINAL_MESSAGE_TAG ";

/// Renders up to the end of the last message's text or, if it has only reasoning, up to the end of that.
pub(super) fn render(
    conversation: &Conversation,
    history: &mut History,
    format: Option<&Format>,
    run: impl Fn(&mut History, PromptEnd) -> Result<String, PromptError>,
) -> Result<String, PromptError> {
    let given = conversation.messages.last();
    let is_answer = given.is_some_and(|last| last.role == Role::Assistant && last.calls.is_empty());
    let last = history.messages.last_mut().filter(|_| is_answer);
    let last = last.ok_or(PromptError::CannotContinue)?;
    let Some(reasoning) = last.reasoning.clone().filter(|_| !last.has_content()) else {
        last.append(CONTINUE_HERE);
        return cut(run(history, PromptEnd::LastMessage)?).ok_or(PromptError::CannotContinue);
    };
    last.reasoning = Some(format!("{reasoning}{CONTINUE_HERE}").into());
    if let Some(prompt) = run(history, PromptEnd::LastMessage).ok().and_then(cut) {
        return Ok(prompt);
    }
    // The template drops reasoning, so it is written here as the model would have.
    let opener = format.and_then(reasoning_opener).unwrap_or_default();
    if let Some(last) = history.messages.last_mut() {
        last.reasoning = None;
        last.append(CONTINUE_HERE);
    }
    let prompt = cut(run(history, PromptEnd::LastMessage)?).ok_or(PromptError::CannotContinue)?;
    Ok([
        without_empty_reasoning(&prompt, format),
        &opener,
        &reasoning,
    ]
    .concat())
}

/// Some templates put an empty block of reasoning before every answer.
fn without_empty_reasoning<'a>(mut prompt: &'a str, format: Option<&Format>) -> &'a str {
    let markers = || format.into_iter().flat_map(Format::reasoning_markers);
    while let Some(shorter) = markers().find_map(|marker| prompt.trim_end().strip_suffix(marker)) {
        prompt = shorter;
    }
    prompt
}

/// The text before the tag.
fn cut(mut text: String) -> Option<String> {
    let (before, after) = text.rsplit_once(CONTINUE_HERE.trim_end())?;
    // A template that trimmed the tag's space would have trimmed the message's own too.
    let kept = if after.starts_with(' ') {
        before
    } else {
        before.trim_end()
    };
    text.truncate(kept.len());
    Some(text)
}

fn reasoning_opener(format: &Format) -> Option<String> {
    let mut output = Output::default();
    output.reasoning = CONTINUE_HERE.to_owned();
    cut(format.write(&output))
}
