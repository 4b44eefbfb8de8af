//! One request for embeddings or reranking, at as many workers as that takes.

use std::sync::Arc;

use tokio::time::{Instant, timeout};

use super::Roster;
use super::failover::MAX_WORKERS;
use super::record::{Standing, Strike};
use super::worker::{Worker, WorkerLease};
use crate::failure::{FailureCause, WorkerFailure};
use crate::protocol::pooling;
use crate::transport::error_from_status;
use crate::{EngineError, PoolingReply, PoolingRequest, Request};

pub(super) async fn forward(
    roster: &Roster,
    request: &PoolingRequest,
) -> Result<PoolingReply, EngineError> {
    // Without a prompt it has no prefix, and so goes to the idlest.
    let mut routed = Request::new([].into(), 0, Default::default());
    routed.adapter = request.adapter.clone();
    let mut lease = roster
        .choose(&routed)
        .ok_or_else(|| roster.outage(&routed))?;
    let mut failed: Vec<(Arc<Worker>, u16)> = Vec::new();
    loop {
        let failure = match ask(roster, &lease, request).await {
            Ok(body) => {
                lease.record.note_token(Instant::now());
                lease.note_success();
                // As with a generation, a failure counts only once another worker has got past it.
                for (worker, membership_id) in failed {
                    worker.note_strike(membership_id, Strike::Failure);
                }
                let worker = lease.address.clone();
                return Ok(PoolingReply { body, worker });
            }
            Err(failure) => failure,
        };
        if failure.is_refusal() || failure.cause == FailureCause::OutOfSockets {
            return Err(failure.error);
        }
        tracing::warn!(worker = %lease.address, cause = %failure.cause, "an attempt at a worker failed");
        lease.note_failure(failure.cause);
        failed.push((lease.worker.clone(), lease.membership.id));
        if failed.len() >= MAX_WORKERS {
            return Err(failure.error);
        }
        let is_untried = |worker: &Worker, _| {
            !failed
                .iter()
                .any(|(tried, _)| std::ptr::eq(&**tried, worker))
        };
        let spare = roster.choose_spare(&routed, Standing::Ejected, is_untried);
        lease = spare.ok_or(failure.error)?;
    }
}

async fn ask(
    roster: &Roster,
    worker: &WorkerLease,
    request: &PoolingRequest,
) -> Result<Vec<u8>, WorkerFailure> {
    let route = request.task.route();
    let lacks_route = || error_from_status(400, &format!("this model has no {route}"));
    let own_task = roster.options.pooling_task;
    // Asked to embed, llama.cpp's reranker answers with zeros.
    if own_task.is_some_and(|task| task != request.task) {
        return Err(lacks_route());
    }
    let http = worker.protocol.pooling_server().ok_or_else(lacks_route)?;
    let model = worker.model_name();
    let reply = pooling::send(http, worker.address.kind(), model.as_deref(), request);
    let wait = roster.options.first_token_timeout;
    match timeout(wait, reply).await {
        Ok(Err(failure)) if failure.cause.is_missing_route() && own_task.is_none() => {
            Err(lacks_route())
        }
        Ok(reply) => reply,
        Err(_) => Err(FailureCause::Timeout.failure(format!("it did not answer in {wait:?}"))),
    }
}
