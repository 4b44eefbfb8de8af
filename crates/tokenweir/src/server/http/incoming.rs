//! An admitted request: who sent it, its body, and what it holds of the server.

use std::sync::Arc;

use axum::extract::Request;
use tokenweir_api::ApiError;
use tokenweir_engine::TraceContext;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;

use super::access::Owner;
use super::admission::Admission;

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
    owner: Owner,
    trace: Option<TraceContext>,
    arrived: Instant,
    _place: OwnedSemaphorePermit,
}

/// The memory and the CPU that a request's input may take. Drop it once the prompt is made.
pub(crate) struct InputPermit {
    admission: Arc<Admission>,
    /// The size of what the prompt is made from, which decides on what thread that happens.
    input_bytes: usize,
    /// The request's share of the memory for bodies, which stands for its conversation too.
    _memory: OwnedSemaphorePermit,
    /// A long request's turn to be parsed.
    turn: Option<OwnedSemaphorePermit>,
}

impl Incoming {
    /// Admits a request that has passed the gate, and waits for its body.
    pub(crate) async fn admit(
        admission: &Arc<Admission>,
        request: Request,
    ) -> Result<Self, ApiError> {
        let (mut head, body) = request.into_parts();
        let caller = Caller {
            owner: head
                .extensions
                .remove()
                .expect("the gate has named the owner"),
            trace: TraceContext::from_headers(&head.headers),
            arrived: Instant::now(),
            _place: admission.take_place()?,
        };
        let (body, memory) = admission.receive(body).await?;
        let permit = InputPermit {
            admission: admission.clone(),
            input_bytes: body.len(),
            _memory: memory,
            turn: None,
        };
        Ok(Self(Admitted {
            caller,
            permit,
            body,
        }))
    }

    /// Reads the body, and frees its bytes. A long one waits for its turn.
    pub(crate) async fn read<T>(
        self,
        reader: impl FnOnce(&[u8]) -> Result<T, ApiError>,
    ) -> Result<Admitted<T>, ApiError> {
        let Admitted {
            caller,
            mut permit,
            body,
        } = self.0;
        permit.turn = permit.admission.take_turn(body.len()).await;
        let body = permit.compute(|| reader(&body)).await?;
        Ok(Admitted {
            caller,
            permit,
            body,
        })
    }
}

impl Caller {
    pub(crate) fn owner(&self) -> &Owner {
        &self.owner
    }

    pub(crate) fn trace(&self) -> Option<&TraceContext> {
        self.trace.as_ref()
    }

    pub(crate) fn arrived(&self) -> Instant {
        self.arrived
    }
}

impl InputPermit {
    /// Does work whose time grows with the input.
    pub(crate) async fn compute<T>(&self, work: impl FnOnce() -> T) -> T {
        self.admission.compute(self.input_bytes, work).await
    }

    /// Lets another long request be parsed, before a wait that takes no CPU.
    pub(crate) fn release_turn(&mut self) {
        self.turn = None;
    }

    /// Counts the input as long, however short the body was.
    pub(crate) fn mark_as_long(&mut self) {
        self.input_bytes = usize::MAX;
    }
}
