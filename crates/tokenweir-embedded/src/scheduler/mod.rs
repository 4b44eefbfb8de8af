//! Decides whose tokens go through the model, one batch a step.
//!
//! A sequence runs when the tokens that it has so far fit the cache, whatever its limit, since most end long before
//! that. All stand in one [fair order](fairness), and those at its front run. When they outgrow the cache, the last of
//! them goes back to wait, and later recomputes what was evicted. The first always fits on its own,
//! so there is always progress.

mod fairness;

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::Receiver;

use tokenweir_engine::EngineError;

use crate::cache::Cache;
use crate::sequence::Sequence;
use crate::transformer::{Batch, Transformer};

/// Bounds a batch's logits, and the time that a step takes.
const MAX_RUNNING: usize = 64;

pub(crate) struct Scheduler {
    model: Transformer,
    cache: Cache,
    context_length: usize,
    /// In order, and all before those that wait.
    running: Vec<Sequence>,
    /// In order. They hold no pages.
    waiting: VecDeque<Sequence>,
    arrivals: u64,
    steps: u64,
}

#[derive(PartialEq, Eq)]
enum QueuePlace {
    Running,
    Waiting,
}

impl Scheduler {
    pub(crate) fn new(model: Transformer, context_length: usize) -> Self {
        Self {
            model,
            cache: Cache::new(context_length),
            context_length,
            running: Vec::new(),
            waiting: VecDeque::new(),
            arrivals: 0,
            steps: 0,
        }
    }

    /// Serves sequences until no more can come. Sleeps while there are none.
    pub(crate) fn run(mut self, inbox: Receiver<Sequence>) {
        while let Ok(sequence) = inbox.recv() {
            self.enqueue(sequence);
            while !self.is_idle() {
                inbox.try_iter().for_each(|sequence| self.enqueue(sequence));
                self.step_or_recover();
            }
        }
    }

    fn enqueue(&mut self, mut sequence: Sequence) {
        sequence.arrival = self.arrivals;
        self.arrivals += 1;
        self.waiting.push_back(sequence);
    }

    /// A panic fails the running sequences. It can have spoilt nothing else but the cache, which starts afresh.
    fn step_or_recover(&mut self) {
        if catch_unwind(AssertUnwindSafe(|| self.step())).is_ok() {
            return;
        }
        for mut sequence in self.running.drain(..) {
            sequence.report(Err(EngineError::Failed("it had an internal error".into())));
        }
        self.cache = Cache::new(self.context_length);
    }

    fn is_idle(&self) -> bool {
        self.running.is_empty() && self.waiting.is_empty()
    }

    fn step(&mut self) {
        self.steps += 1;
        self.retire();
        self.reorder();
        self.preempt();
        self.admit();
        if !self.running.is_empty() {
            self.run_batch();
        }
    }

    fn retire(&mut self) {
        self.waiting.retain(|sequence| !sequence.is_over());
        for mut sequence in self.running.extract_if(.., |sequence| sequence.is_over()) {
            self.cache.release(&mut sequence.lease);
        }
    }

    /// Restores the order. A waiting sequence that now comes before a running one starts, and so may push it out.
    fn reorder(&mut self) {
        let running = self
            .running
            .drain(..)
            .map(|sequence| (sequence, QueuePlace::Running));
        let waiting = self
            .waiting
            .drain(..)
            .map(|sequence| (sequence, QueuePlace::Waiting));
        let ordered = fairness::order(running.chain(waiting).collect(), |(sequence, _)| sequence);
        let last_running = ordered
            .iter()
            .rposition(|(_, place)| *place == QueuePlace::Running);
        for (index, (mut sequence, place)) in ordered.into_iter().enumerate() {
            if Some(index) > last_running {
                self.waiting.push_back(sequence);
                continue;
            }
            if place == QueuePlace::Waiting {
                sequence.share_pages(&mut self.cache);
            }
            self.running.push(sequence);
        }
    }

    fn preempt(&mut self) {
        while self.running.len() > MAX_RUNNING || self.is_overbooked() {
            self.send_last_back();
        }
    }

    fn admit(&mut self) {
        while self.running.len() < MAX_RUNNING
            && let Some(mut sequence) = self.waiting.pop_front()
        {
            // What it costs depends on the pages that it shares, so the way to find out is to try.
            sequence.share_pages(&mut self.cache);
            self.running.push(sequence);
            if self.is_overbooked() {
                return self.send_last_back();
            }
        }
    }

    fn is_overbooked(&self) -> bool {
        self.running.iter().map(Sequence::shortfall).sum::<usize>() > self.cache.free_pages()
    }

    fn send_last_back(&mut self) {
        if let Some(mut sequence) = self.running.pop() {
            self.cache.release(&mut sequence.lease);
            self.waiting.push_front(sequence);
        }
    }

    /// Runs one token of each sequence that is generating, and one chunk of one prompt. Prompts take turns.
    fn run_batch(&mut self) {
        let reading = fairness::next_to_prefill(&self.running);
        let mut members = Vec::new();
        for (index, sequence) in self.running.iter_mut().enumerate() {
            if Some(index) == reading {
                sequence.last_turn = self.steps;
            } else if sequence.is_prefilling() {
                continue;
            }
            members.push(sequence);
        }
        let ends: Vec<_> = members
            .iter_mut()
            .map(|sequence| sequence.prepare_chunk(&mut self.cache))
            .collect();
        let mut batch = Batch::default();
        for (sequence, &end) in members.iter().zip(&ends) {
            let Sequence { tokens, lease, .. } = &**sequence;
            batch.push(
                &tokens[..end],
                lease.tokens(),
                lease.pages(),
                sequence.first_logits(),
            );
        }
        let mut logits = match self.model.forward(&batch, self.cache.pages_mut()) {
            Ok(logits) => logits.into_iter(),
            Err(error) => {
                let error = EngineError::Failed(error.to_string());
                return members
                    .into_iter()
                    .for_each(|sequence| sequence.report(Err(error.clone())));
            }
        };
        for (sequence, end) in members.into_iter().zip(ends) {
            self.cache
                .commit(&mut sequence.lease, &sequence.tokens[..end]);
            for _position in sequence.first_logits()..end {
                sequence.advance(&logits.next().expect("the batch asked for these logits"));
            }
        }
    }
}

#[cfg(test)]
mod tests;
