//! Tells the client and the operator why the model got a note in the place of a part.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

use tokenweir_model::{HistoryMend, MediaKind};

use super::problem::MediaProblem;
use crate::server::catalog::ServedPrompt;
use crate::server::http::Caller;

const HEADER: &str = "x-tokenweir-omitted-media";
/// Proxies refuse a response with a long head.
const MOST_TOLD: usize = 8;

/// Each kind of part with each reason, once.
#[derive(Default)]
pub(super) struct Omissions(BTreeSet<String>);

impl Omissions {
    pub(super) fn add(&mut self, kind: MediaKind, problem: &MediaProblem) {
        self.0.insert(format!("{}: {problem}", kind.as_str()));
    }

    pub(super) fn tell(self, caller: &Caller) {
        for reason in self.0.into_iter().take(MOST_TOLD) {
            caller.tell(HEADER, &reason);
            log_once(&reason);
        }
    }
}

/// Tells of the images that were loaded, and then found no place in the prompt.
pub(crate) fn tell_of_prompt(caller: &Caller, prompt: &ServedPrompt<'_>) {
    if prompt.mends.contains(&HistoryMend::ImagesOmitted) {
        let reason = "image: the chat template does not write one placeholder for each image of this conversation";
        caller.tell(HEADER, reason);
        log_once(reason);
    }
}

/// The same for a prompt that is only counted. The count leaves out what an engine expands its placeholders to.
pub(crate) fn tell_of_count(caller: &Caller, prompt: &ServedPrompt<'_>) {
    tell_of_prompt(caller, prompt);
    if !prompt.images.is_empty() {
        caller.tell("x-tokenweir-token-count", "lower-bound");
    }
}

/// A history is sent again on every turn, so a line for each note would flood the log.
fn log_once(reason: &str) {
    static LOGGED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let mut logged = LOGGED.lock().unwrap_or_else(PoisonError::into_inner);
    if logged.insert(reason.to_owned()) {
        tracing::warn!(
            reason,
            "the model sees a note in place of media; each reason is logged once"
        );
    }
}
