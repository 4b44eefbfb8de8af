//! These drive the scheduler a step at a time, so none depends on timing.

use futures_util::{FutureExt, StreamExt};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokenweir_engine::Generation;
use tokenweir_model::{Sampling, Token};

use super::*;
use crate::cache::PageLease;
use crate::sampler::Sampler;
use crate::transformer::tests::fixture;

struct Listener {
    generation: Generation,
    tokens: Vec<Token>,
    cached_tokens: Option<u32>,
    has_finished: bool,
}

impl Listener {
    /// Reads what has come so far.
    fn read(&mut self) -> &Self {
        while let Some(Some(step)) = self.generation.next().now_or_never() {
            let step = step.unwrap();
            self.tokens.extend(step.tokens);
            self.cached_tokens = step.cached_tokens;
            self.has_finished = step.finish.is_some();
        }
        self
    }
}

#[test]
fn a_lower_priority_goes_first_but_only_within_its_key() {
    let sequence = |(arrival, (key, priority))| {
        let sampler = Sampler::new(Sampling::default(), &[], &[]).unwrap();
        let (mut sequence, _) = Sequence::new(&[arrival as u32], 1, sampler);
        (sequence.arrival, sequence.key, sequence.priority) = (arrival, Some(key), priority);
        sequence
    };
    let sequences = (0..)
        .zip([(1, 0), (2, 0), (2, 5), (2, -9), (2, -9)])
        .map(sequence);
    let ordered = fairness::order(sequences.collect(), |sequence| sequence);
    let arrivals = Vec::from_iter(ordered.iter().map(|sequence| sequence.arrival));
    assert_eq!(arrivals, [0, 3, 4, 1, 2]);
}

impl Scheduler {
    fn with_context(context_length: usize) -> Self {
        Self::new(fixture("granite4"), context_length)
    }

    fn submit(&mut self, prompt: &[u32], max_tokens: u32) -> Listener {
        self.submit_as(None, prompt, max_tokens)
    }

    fn submit_as(&mut self, salt: Option<u64>, prompt: &[u32], max_tokens: u32) -> Listener {
        let mut sampling = Sampling::default();
        (sampling.seed, sampling.logprobs) = (Some(u64::from(max_tokens % 2)), Some(2));
        let (mut sequence, generation) = Sequence::new(
            prompt,
            max_tokens,
            Sampler::new(sampling, prompt, &[]).unwrap(),
        );
        (sequence.lease, sequence.key) = (PageLease::new(salt), salt);
        self.enqueue(sequence);
        Listener {
            generation,
            tokens: Vec::new(),
            cached_tokens: None,
            has_finished: false,
        }
    }

    fn take_steps(&mut self, steps: usize) {
        (0..steps).for_each(|_| self.step());
    }

    fn drain(&mut self) {
        let deadline = self.steps + 5000;
        while !self.is_idle() {
            assert!(self.steps < deadline, "the scheduler is stuck");
            self.step();
        }
    }

    fn complete(&mut self, prompt: &[u32], max_tokens: u32) -> Listener {
        let mut client = self.submit(prompt, max_tokens);
        self.drain();
        assert!(client.read().has_finished);
        client
    }
}

/// Prompts of different families differ from their first token on.
fn prompt(family: u32, length: u32) -> Vec<u32> {
    (0..length)
        .map(|index| (family + index * index) % 50)
        .collect()
}

#[test]
fn a_next_turn_reuses_the_prompt_and_the_output_to_the_token() {
    let mut scheduler = Scheduler::with_context(256);
    let first = scheduler.complete(&prompt(0, 45), 30);
    assert_eq!(first.cached_tokens, Some(0));
    assert_eq!(
        scheduler.complete(&prompt(0, 45), 30).cached_tokens,
        Some(44)
    );

    let next_turn = [
        prompt(0, 45),
        first.tokens.iter().map(|token| token.id).collect(),
        prompt(1, 9),
    ]
    .concat();
    assert_eq!(scheduler.complete(&next_turn, 1).cached_tokens, Some(74));
    assert_eq!(
        scheduler
            .complete(&[prompt(0, 10), prompt(7, 9)].concat(), 1)
            .cached_tokens,
        Some(10)
    );
    assert_eq!(scheduler.complete(&next_turn, 1).cached_tokens, Some(83));
}

#[test]
fn a_limit_of_zero_warms_the_cache() {
    let mut scheduler = Scheduler::with_context(128);
    assert_eq!(scheduler.complete(&prompt(0, 100), 0).tokens, []);
    assert_eq!(
        scheduler.complete(&prompt(0, 120), 1).cached_tokens,
        Some(100)
    );
}

#[test]
fn eviction_takes_the_end_of_the_stalest_prompt() {
    let mut scheduler = Scheduler::with_context(160);
    for (family, length) in [(0, 64), (1, 64), (0, 65), (2, 32)] {
        scheduler.complete(&prompt(family, length), 0);
    }
    assert_eq!(
        scheduler.complete(&prompt(0, 66), 0).cached_tokens,
        Some(65)
    );
    assert_eq!(
        scheduler.complete(&prompt(1, 64), 0).cached_tokens,
        Some(32)
    );
}

#[test]
fn requests_for_all_the_room_left_take_turns_by_the_token() {
    let mut scheduler = Scheduler::with_context(256);
    let mut clients = [0, 1, 2].map(|family| scheduler.submit(&prompt(family, 10), 246));
    scheduler.take_steps(20);
    assert_eq!(
        clients.each_mut().map(|client| client.read().tokens.len()),
        [20, 19, 18]
    );
    scheduler.drain();
    assert_eq!(
        clients.each_mut().map(|client| client.read().tokens.len()),
        [246; 3]
    );
}

#[test]
fn choices_share_their_prompt_and_read_it_once() {
    let mut scheduler = Scheduler::with_context(512);
    let mut clients = [(); 4].map(|()| scheduler.submit(&prompt(0, 300), 212));
    // Ten chunks, and at most one more step for each choice.
    scheduler.take_steps(14);
    assert!(
        clients
            .iter_mut()
            .all(|client| !client.read().tokens.is_empty())
    );
    assert_eq!(clients[0].cached_tokens, Some(0));
}

#[test]
fn a_long_prompt_holds_up_neither_output_nor_a_short_prompt() {
    let mut scheduler = Scheduler::with_context(512);
    let mut before = scheduler.submit(&prompt(0, 5), 100);
    let mut long = scheduler.submit(&prompt(1, 400), 1);
    let mut after = scheduler.submit(&prompt(2, 5), 100);
    scheduler.take_steps(8);
    assert_eq!(
        [&mut before, &mut long, &mut after].map(|client| client.read().tokens.len()),
        [8, 0, 6]
    );
}

#[test]
fn a_request_beyond_the_budget_waits_for_room() {
    let mut scheduler = Scheduler::with_context(128);
    let first = scheduler.submit(&prompt(0, 70), 50);
    let mut second = scheduler.submit(&prompt(1, 70), 50);
    scheduler.take_steps(20);
    assert_eq!(second.read().tokens, []);
    drop(first);
    scheduler.take_steps(3);
    assert_eq!(second.read().tokens.len(), 1);
}

#[test]
fn dropping_the_stream_aborts_while_generating_prefilling_or_waiting() {
    let mut scheduler = Scheduler::with_context(512);
    let clients = [(0, 5), (1, 400), (2, 400)]
        .map(|(family, length)| scheduler.submit(&prompt(family, length), 100));
    scheduler.take_steps(3);
    assert_eq!((scheduler.running.len(), scheduler.waiting.len()), (2, 1));
    drop(clients);
    scheduler.step();
    assert!(scheduler.is_idle());
    assert_eq!(scheduler.cache.free_pages(), 16);
}

#[test]
fn many_choices_or_requests_hold_up_neither_another_key_nor_another_request() {
    // The first context is full before 64 sequences run, and the second is not.
    for context_length in [512, 8192] {
        for (heavy_prompts, light_salt) in [(1, Some(2)), (1, Some(1)), (40, Some(2))] {
            let mut scheduler = Scheduler::with_context(context_length);
            let _heavy: Vec<_> = (0..128)
                .map(|choice| {
                    scheduler.submit_as(Some(1), &prompt(choice % heavy_prompts, 40), 400)
                })
                .collect();
            scheduler.take_steps(3);
            let mut light = scheduler.submit_as(light_salt, &prompt(45, 100), 4);
            // Its four chunks take turns with the others', and three more tokens follow.
            scheduler.take_steps(11);
            assert!(
                light.read().has_finished,
                "{context_length}, {heavy_prompts}, {light_salt:?}"
            );
            assert!(scheduler.running.len() <= MAX_RUNNING);
        }
    }
}

#[test]
fn a_panic_fails_the_running_requests_and_the_rest_go_on() {
    let mut scheduler = Scheduler::with_context(64);
    let expected = scheduler.complete(&prompt(1, 60), 3).tokens;
    let mut running = scheduler.submit(&prompt(0, 40), 10);
    let mut waiting = scheduler.submit(&prompt(1, 60), 3);
    scheduler.step();
    // Now it has more tokens in the cache than in all.
    scheduler.running[0].tokens.clear();
    scheduler.step_or_recover();
    let failure = running.generation.next().now_or_never();
    assert!(matches!(failure, Some(Some(Err(EngineError::Failed(_))))));
    scheduler.drain();
    assert_eq!(waiting.read().tokens, expected);
}

#[test]
fn a_stream_ends_in_an_error_if_the_scheduler_is_gone() {
    let mut client = Scheduler::with_context(32).submit(&[1], 1);
    assert!(matches!(
        client.generation.next().now_or_never(),
        Some(Some(Err(EngineError::Failed(_))))
    ));
    assert_eq!(client.generation.next().now_or_never(), Some(None));
}

#[test]
fn output_does_not_depend_on_the_cache_or_on_other_requests() {
    for seed in 0..12 {
        let random = &mut StdRng::seed_from_u64(seed);
        let context = random.random_range(20..200);
        let mut scheduler = Scheduler::with_context(context as usize);
        let mut requests = Vec::new();
        for _ in 0..16 {
            let length = random.random_range(1..=context);
            let mut tokens = prompt(random.random_range(0..2), length);
            tokens[random.random_range(0..length as usize)..]
                .rotate_left(random.random_range(0..2));
            let max_tokens = random.random_range(0..=context - length);
            let salt = Some(random.random_range(0..3));
            requests.push((
                scheduler.submit_as(salt, &tokens, max_tokens),
                tokens,
                max_tokens,
            ));
            scheduler.take_steps(random.random_range(0..12));
            if random.random_bool(0.2) {
                requests.remove(random.random_range(0..requests.len()));
            }
        }
        scheduler.drain();
        assert_eq!(
            scheduler.cache.free_pages(),
            context.div_ceil(32) as usize,
            "seed {seed}"
        );
        for (mut client, tokens, max_tokens) in requests {
            scheduler.cache = Cache::new(context as usize);
            assert!(client.read().has_finished, "seed {seed}");
            assert_eq!(
                client.tokens,
                scheduler.complete(&tokens, max_tokens).tokens,
                "seed {seed}"
            );
        }
    }
}
