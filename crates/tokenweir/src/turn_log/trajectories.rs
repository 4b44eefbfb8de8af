//! Recorded turns as sequences to train on: one for each turn that no other extends.

use std::collections::{HashMap, HashSet};
use std::iter;

use serde::Serialize;

use super::{RecordedTurn, TurnLog};

#[derive(Serialize)]
pub(crate) struct Trajectory<'a> {
    /// That of its last turn.
    id: &'a str,
    rollout: Option<&'a str>,
    model: &'a str,
    /// Why some answer in it is not among its turns, and so is masked out.
    fallback: Option<&'a str>,
    images: usize,
    turns: Vec<TrajectoryTurn<'a>>,
    ids: Vec<u32>,
    /// 1 for each id that was sampled.
    mask: Vec<u8>,
    logprobs: Vec<Option<f32>>,
}

#[derive(Serialize)]
struct TrajectoryTurn<'a> {
    id: &'a str,
    request_id: &'a str,
    /// The place of its output in `ids`.
    start: usize,
    end: usize,
    outcome: &'a str,
    finish: Option<&'a str>,
    calls: &'a [String],
}

pub(crate) fn trajectories(log: &TurnLog) -> impl Iterator<Item = Trajectory<'_>> {
    let generated = || log.turns.iter().filter(|turn| !turn.output_ids.is_empty());
    let extensions = generated().filter_map(|turn| Some((&turn.id, extended_by(log, turn)?)));
    let parents: HashMap<&String, &RecordedTurn> = extensions.collect();
    let extended: HashSet<&String> = parents.values().map(|parent| &parent.id).collect();
    let last_turns = generated().filter(move |turn| !extended.contains(&turn.id));
    last_turns.map(move |last| {
        let chain = iter::successors(Some(last), |turn| parents.get(&turn.id).copied());
        let mut turns = Vec::from_iter(chain);
        turns.reverse();
        Trajectory::new(log.sequence(last), &turns)
    })
}

/// The turn whose whole prompt and output this turn's prompt begins with.
fn extended_by<'a>(log: &'a TurnLog, turn: &RecordedTurn) -> Option<&'a RecordedTurn> {
    let parent = log.get(turn.parent.as_ref()?)?;
    let base = turn.base.as_ref();
    let says_so = base.is_some_and(|base| base.turn == parent.id && base.tokens == parent.end());
    let extends = parent.end() <= turn.output_start()
        && (says_so || log.sequence(turn).starts_with(&log.sequence(parent)));
    extends.then_some(parent)
}

impl<'a> Trajectory<'a> {
    fn new(ids: Vec<u32>, turns: &[&'a RecordedTurn]) -> Self {
        let (mut mask, mut logprobs) = (vec![0; ids.len()], vec![None; ids.len()]);
        for turn in turns {
            let start = turn.output_start();
            mask[start..turn.end()].fill(1);
            logprobs[start..turn.end()].copy_from_slice(&turn.logprobs);
            for place in &turn.made_up {
                (mask[start + place], logprobs[start + place]) = (0, None);
            }
        }
        let (first, last) = (turns[0], turns[turns.len() - 1]);
        let recorded_fallback = turns.iter().find_map(|turn| turn.fallback.as_deref());
        Self {
            id: &last.id,
            rollout: turns.iter().rev().find_map(|turn| turn.rollout.as_deref()),
            model: &last.model,
            fallback: recorded_fallback.or(why_it_starts_anew(first)),
            images: last.images,
            turns: turns.iter().copied().map(TrajectoryTurn::new).collect(),
            ids,
            mask,
            logprobs,
        }
    }
}

/// Why the first turn of a trajectory is not the first of its conversation, where the server saw no fall-back.
fn why_it_starts_anew(first: &RecordedTurn) -> Option<&'static str> {
    first.parent.as_ref()?;
    Some(if first.history == "template" {
        "template"
    } else {
        "unrecorded"
    })
}

impl<'a> TrajectoryTurn<'a> {
    fn new(turn: &'a RecordedTurn) -> Self {
        Self {
            id: &turn.id,
            request_id: &turn.request_id,
            start: turn.output_start(),
            end: turn.end(),
            outcome: &turn.outcome,
            finish: turn.finish.as_deref(),
            calls: &turn.calls,
        }
    }
}
