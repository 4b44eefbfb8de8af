//! An admitted request: who sent it, its body, and what it holds of the server.

use std::sync::Arc;

use axum::extract::Request;
use tokenweir_api::ApiError;
use tokenweir_engine::TraceContext;
use tokenweir_store::FairPermit;
use tokio::sync::OwnedSemaphorePermit;
use tokio::task::block_in_place;
use tokio::time::Instant;

use super::access::Owner;
use super::admission::{Admission, SHORT_INPUT_BYTES};
use super::keys::Key;
use super::labels::RequestLabels;
use super::memory::{MemoryShare, return_memory_before_step};
use super::notices::Notices;
use super::rate_limit::Allowance;
use super::upload::{self, too_large};

/// A request that counts as open, with its body as bytes or as what was read from them.
pub(crate) struct Admitted<T> {
    pub(crate) caller: Caller,
    pub(crate) permit: InputPermit,
    pub(crate) body: T,
}

/// A request whose body has arrived, and is not read yet.
pub(crate) struct Incoming(Admitted<Vec<u8>>);

/// Who asks. The request counts as open, and a shutdown waits for it, until this is dropped.
pub(crate) struct Caller {
    key: Arc<Key>,
    /// A key without limits has none.
    allowance: Option<Allowance>,
    labels: RequestLabels,
    trace: Option<TraceContext>,
    arrived: Instant,
    /// What the client is to be told in headers.
    notices: Option<Notices>,
    _images: Option<MemoryShare>,
    _place: OwnedSemaphorePermit,
}

/// The memory and the CPU that a request's input may take. Drop it once the prompt is made.
pub(crate) struct InputPermit {
    admission: Arc<Admission>,
    /// The size of what the prompt is made from, which decides whether that takes a turn.
    input_bytes: usize,
    /// The request's share of the memory for bodies, which stands for its conversation too.
    memory: MemoryShare,
    /// A long request's turn to be parsed.
    turn: Option<FairPermit>,
}

impl Incoming {
    /// Admits a request that has passed the gate, and waits for its body.
    pub(crate) async fn admit(
        admission: &Arc<Admission>,
        request: Request,
    ) -> Result<Self, ApiError> {
        let (mut head, body) = request.into_parts();
        let id = head.extensions.remove().expect("the gate has given an id");
        let key: Arc<Key> = head
            .extensions
            .remove()
            .expect("the gate has found the key");
        let caller = Caller {
            labels: RequestLabels::read(id, &head.headers)?,
            trace: TraceContext::from_headers(&head.headers),
            arrived: Instant::now(),
            notices: head.extensions.remove(),
            _images: None,
            _place: admission.take_place()?,
            allowance: key.limiter.as_ref().map(|it| it.admit()).transpose()?,
            key,
        };
        let body = upload::receive(admission, caller.owner(), &head.headers, body).await?;
        let permit = InputPermit {
            admission: admission.clone(),
            input_bytes: body.memory.bytes(),
            memory: body.memory,
            turn: None,
        };
        Ok(Self(Admitted {
            caller,
            permit,
            body: body.bytes,
        }))
    }

    pub(crate) fn owner(&self) -> &Owner {
        self.0.caller.owner()
    }

    pub(crate) fn key(&self) -> &Arc<Key> {
        self.0.caller.key()
    }

    pub(crate) fn labels(&self) -> &RequestLabels {
        self.0.caller.labels()
    }

    /// Reads the body, and frees its bytes. A long one waits for its turn.
    pub(crate) async fn read<T>(
        mut self,
        reader: impl FnOnce(&[u8]) -> Result<T, ApiError>,
    ) -> Result<Admitted<T>, ApiError> {
        let body = self.parse(reader).await?;
        Ok(self.with_body(body))
    }

    /// Reads the body, and keeps its bytes. A long one waits for its turn, and keeps that too.
    pub(crate) async fn parse<T>(&mut self, reader: impl FnOnce(&[u8]) -> T) -> T {
        self.release_turn();
        let Admitted {
            caller,
            permit,
            body,
        } = &mut self.0;
        let turn = permit
            .admission
            .take_turn(caller.owner(), permit.input_bytes);
        permit.turn = turn.await;
        permit.compute(|| reader(body))
    }

    /// Puts what was read in the place of the body's bytes.
    pub(crate) fn with_body<T>(self, body: T) -> Admitted<T> {
        let Admitted { caller, permit, .. } = self.0;
        Admitted {
            caller,
            permit,
            body,
        }
    }

    /// Lets another long request be parsed, before a wait that takes no CPU.
    pub(crate) fn release_turn(&mut self) {
        self.0.permit.turn = None;
    }

    /// Counts input from elsewhere as if the body had brought it.
    pub(crate) fn count_input(&mut self, bytes: usize) -> Result<(), ApiError> {
        self.0.permit.memory.grow(bytes)?;
        self.0.permit.input_bytes += bytes;
        Ok(())
    }

    /// The same for an item that takes the place of a reference in the body, and so falls under the body's limit.
    pub(crate) fn count_referenced_item(&mut self, bytes: usize) -> Result<(), ApiError> {
        let permit = &self.0.permit;
        let max_bytes = permit.admission.max_body_bytes;
        if permit.input_bytes + bytes > max_bytes {
            return Err(
                too_large("the body with the items that it refers to", max_bytes).in_field("input"),
            );
        }
        self.count_input(bytes)
    }
}

impl Caller {
    pub(crate) fn owner(&self) -> &Owner {
        self.key.owner()
    }

    pub(crate) fn key(&self) -> &Arc<Key> {
        &self.key
    }

    /// Counts a prompt against the key's limit on tokens, unless that has been reached.
    pub(crate) fn reserve_tokens(&mut self, tokens: usize) -> Result<(), ApiError> {
        let allowance = self.allowance.as_mut();
        allowance.map_or(Ok(()), |allowance| allowance.reserve_tokens(tokens))
    }

    /// Counts all the tokens that the request has used, in place of those that were reserved.
    pub(crate) fn settle_tokens(&mut self, tokens: usize) {
        if let Some(allowance) = &mut self.allowance {
            allowance.settle_tokens(tokens);
        }
    }

    pub(crate) fn labels(&self) -> &RequestLabels {
        &self.labels
    }

    pub(crate) fn trace(&self) -> Option<&TraceContext> {
        self.trace.as_ref()
    }

    pub(crate) fn set_trace(&mut self, trace: Option<TraceContext>) {
        self.trace = trace;
    }

    pub(crate) fn arrived(&self) -> Instant {
        self.arrived
    }

    /// Adds a header to the response, unless that has begun. The text must be printable ASCII.
    pub(crate) fn tell(&self, header: &'static str, text: &str) {
        if let Some(notices) = &self.notices {
            notices.add(header, text);
        }
    }

    /// Keeps the memory of the request's images while it is open.
    pub(crate) fn hold(&mut self, images: MemoryShare) {
        self._images = Some(images);
    }
}

impl InputPermit {
    /// Does work whose time grows with the input. If that is long, the thread's connections move to another meanwhile.
    pub(crate) fn compute<T>(&self, work: impl FnOnce() -> T) -> T {
        match self.turn {
            Some(_) => block_in_place(|| {
                return_memory_before_step(self.input_bytes);
                work()
            }),
            None => work(),
        }
    }

    /// Lets another request be parsed, before a wait that takes no CPU. What this one has parsed counts as memory then.
    pub(crate) fn give_up_turn(&mut self, parsed_bytes: usize) -> Result<(), ApiError> {
        self.turn = None;
        self.memory.grow(parsed_bytes)
    }

    /// Waits for a turn if it has none, for work that the size of the input does not show.
    pub(crate) async fn need_turn(&mut self, owner: &Owner) {
        if self.turn.is_none() {
            let bytes = self.input_bytes.max(SHORT_INPUT_BYTES + 1);
            self.turn = self.admission.take_turn(owner, bytes).await;
        }
    }

    /// Takes a worker's reply for its input from now on: it counts as memory, and a long one waits for a turn.
    pub(crate) async fn take_reply(&mut self, owner: &Owner, bytes: usize) -> Result<(), ApiError> {
        self.memory.grow(bytes)?;
        self.input_bytes = bytes;
        self.turn = self.admission.take_turn(owner, bytes).await;
        Ok(())
    }

    /// A further share of the same key's memory, to be grown.
    pub(crate) fn empty_share(&mut self) -> MemoryShare {
        self.memory.split_off(0)
    }

    /// The memory for a part of the input that outlasts the making of the prompt.
    pub(crate) fn keep_memory(&mut self, bytes: usize) -> MemoryShare {
        self.memory.split_off(bytes)
    }
}
