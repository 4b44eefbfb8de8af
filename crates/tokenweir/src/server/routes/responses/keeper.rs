//! Keeps a response: in the store, in its conversation, or in both.

use std::future::pending;

use bytes::Bytes;
use tokenweir_api::ApiError;
use tokenweir_store::{Error, NewResponse, Recording, StoredConversation};

use super::chain::ToKeep;
use super::continuation_error;
use crate::server::http::{MemoryShare, Owner};

/// If it is dropped before any client knows the response's id, as when the engine refuses it, nothing stays.
pub(super) struct Keeper {
    recording: Option<Recording>,
    addition: Option<ConversationAddition>,
    is_announced: bool,
}

/// A response's input, which joins the conversation only together with its output.
struct ConversationAddition {
    conversation: StoredConversation,
    input: Bytes,
    /// Those of a response that is not itself stored.
    token_ids: Vec<u8>,
    _memory: MemoryShare,
}

/// A response that is about to start.
pub(super) struct ResponseStart<'a> {
    pub(super) owner: &'a Owner,
    pub(super) id: &'a str,
    pub(super) body: &'a [u8],
    pub(super) is_streamed: bool,
}

impl ToKeep {
    pub(super) fn is_nothing(&self) -> bool {
        self.store.is_none() && self.conversation.is_none()
    }

    pub(super) fn bytes(&self) -> usize {
        self.input.len() + self.earlier.iter().map(Vec::len).sum::<usize>()
    }

    /// Stores the response as in progress. `memory` is that of [`bytes`](Self::bytes).
    pub(super) async fn begin(
        self,
        start: ResponseStart<'_>,
        memory: MemoryShare,
    ) -> Result<Keeper, ApiError> {
        let input = Bytes::from(self.input);
        let mut recording = None;
        if let Some(store) = &self.store {
            let mut new = NewResponse::new(start.owner.id(), start.id, start.body);
            new.previous = self.previous.as_deref();
            new.conversation = self.conversation.as_ref();
            new.unstored_history = &self.earlier;
            new.keeps_events = self.is_background && start.is_streamed;
            let begun = store.begin_with_input(new, input.clone()).await;
            recording = Some(begun.map_err(continuation_error)?);
        }
        let addition = self.conversation.map(|conversation| ConversationAddition {
            conversation,
            input,
            token_ids: Vec::new(),
            _memory: memory,
        });
        Ok(Keeper {
            recording,
            addition,
            is_announced: false,
        })
    }
}

impl Keeper {
    /// Notes that a client is told of the response.
    pub(super) fn announce(&mut self) {
        self.is_announced = true;
    }

    pub(super) fn append(&self, events: &[u8]) {
        if let Some(recording) = &self.recording {
            recording.append(events);
        }
    }

    /// Waits until a client, on any server, asks for the response to be cancelled.
    pub(super) fn cancelled(&self) -> impl Future<Output = ()> + Send + use<> {
        let cancelled = self.recording.as_ref().map(Recording::cancelled);
        async move {
            match cancelled {
                Some(cancelled) => cancelled.await,
                None => pending().await,
            }
        }
    }

    /// Has the ending keep the token ids that the response adds.
    pub(super) fn keep_token_ids(&mut self, encoded: Vec<u8>) {
        if let Some(recording) = &mut self.recording {
            recording.keep_token_ids(encoded);
        } else if let Some(addition) = &mut self.addition {
            addition.token_ids = encoded;
        }
    }

    /// Makes a response durable that is completed or incomplete.
    pub(super) async fn finish(&self, body: &[u8], terminal_event: &[u8]) -> Result<(), Error> {
        let Some(ConversationAddition {
            conversation,
            input,
            token_ids,
            ..
        }) = &self.addition
        else {
            return self.finish_alone(body, terminal_event).await;
        };
        match &self.recording {
            Some(recording) => {
                let finish = recording.finish_in(conversation, input, body, terminal_event);
                finish.await
            }
            None => conversation.add_response(input, body, token_ids).await,
        }
    }

    /// The same for one that failed or was cancelled. Its conversation gets nothing, so a retry repeats no item.
    pub(super) async fn finish_alone(
        &self,
        body: &[u8],
        terminal_event: &[u8],
    ) -> Result<(), Error> {
        match &self.recording {
            Some(recording) => recording.finish(body, terminal_event).await,
            None => Ok(()),
        }
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        if let Some(recording) = self.recording.take_if(|_| !self.is_announced) {
            // If this fails, the response expires like any other.
            tokio::spawn(recording.discard());
        }
    }
}
