//! Decides whose tokens go through the model, one batch a step.
//!
//! A sequence runs when the tokens that it has so far fit the cache, whatever its limit, since most end long before
//! that. When the running ones outgrow the cache, the newest goes back to wait, and later recomputes what was evicted.
//! The oldest never has to, and fits on its own, so there is always progress.

use std::collections::VecDeque;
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
    /// Oldest first, and all older than those that wait.
    running: Vec<Sequence>,
    /// Oldest first. They hold no pages.
    waiting: VecDeque<Sequence>,
    steps: u64,
}

impl Scheduler {
    pub(crate) fn new(model: Transformer, context_length: usize) -> Self {
        Self {
            model,
            cache: Cache::new(context_length),
            running: Vec::new(),
            waiting: VecDeque::new(),
            steps: 0,
        }
    }

    /// Serves sequences until no more can come. Sleeps while there are none.
    pub(crate) fn run(mut self, inbox: Receiver<Sequence>) {
        while let Ok(sequence) = inbox.recv() {
            self.waiting.push_back(sequence);
            while !self.is_idle() {
                self.waiting.extend(inbox.try_iter());
                self.step();
            }
        }
    }

    fn is_idle(&self) -> bool {
        self.running.is_empty() && self.waiting.is_empty()
    }

    fn step(&mut self) {
        self.steps += 1;
        self.retire();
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

    fn preempt(&mut self) {
        while self.is_overbooked() {
            self.send_newest_back();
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
                return self.send_newest_back();
            }
        }
    }

    fn is_overbooked(&self) -> bool {
        self.running.iter().map(Sequence::shortfall).sum::<usize>() > self.cache.free_pages()
    }

    fn send_newest_back(&mut self) {
        if let Some(mut sequence) = self.running.pop() {
            self.cache.release(&mut sequence.lease);
            self.waiting.push_front(sequence);
        }
    }

    /// Runs one token of each sequence that is generating, and one chunk of one prompt. Prompts take turns.
    fn run_batch(&mut self) {
        let (prefilling, mut members): (Vec<_>, Vec<_>) = self
            .running
            .iter_mut()
            .partition(|sequence| sequence.is_prefilling());
        if let Some(sequence) = prefilling
            .into_iter()
            .min_by_key(|sequence| sequence.last_turn)
        {
            sequence.last_turn = self.steps;
            members.push(sequence);
        }
        let ends: Vec<_> = members
            .iter_mut()
            .map(|sequence| sequence.prepare_chunk(&mut self.cache))
            .collect();
        let mut batch = Batch::default();
        for (Sequence { tokens, lease, .. }, &end) in
            members.iter().map(|sequence| &**sequence).zip(&ends)
        {
            batch.push(
                &tokens[..end],
                lease.tokens(),
                lease.pages(),
                end == tokens.len(),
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
            if end == sequence.tokens.len() {
                sequence.advance(&logits.next().expect("the batch asked for these logits"));
            }
        }
    }
}

#[cfg(test)]
mod tests;
