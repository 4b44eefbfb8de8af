//! The ids that a model wrote for its calls. Clients know other ids, but results must show these.

use std::collections::HashSet;

use regex::Regex;
use tokenweir_core::Format;
use tokenweir_core::spec::{Hole, split_at_hole};

use crate::PastCall;

#[derive(Debug)]
pub(super) struct CallIdReader {
    /// The format's `call_id`.
    shape: String,
    /// The part of it that the model chooses.
    hole: Hole,
    /// For each way to write a call, the hole between the text around it.
    patterns: Vec<Regex>,
}

impl CallIdReader {
    /// There is none if the format's ids have no shape of their own.
    pub(super) fn of(format: &Format) -> Option<Self> {
        let shape = format.spec().call_id.first()?;
        let (hole, value) = if shape.contains(Hole::Id.spelling()) {
            (Hole::Id, "([A-Za-z0-9]{9})")
        } else {
            (Hole::Index, "([0-9]{1,9})")
        };
        let calls = format.spec().calls.iter();
        let patterns = calls
            .flat_map(|calls| calls.call.iter())
            .filter_map(|call| {
                let (before, after) = call.split_once(hole.spelling())?;
                let (before, after) = (last_literal(before), split_at_hole(after).0);
                let spaced = |text: &str| regex::escape(text).replace(' ', r"\s*");
                Regex::new(&[&spaced(before), value, &spaced(after)].concat()).ok()
            });
        Some(Self {
            shape: shape.clone(),
            hole,
            patterns: patterns.collect(),
        })
    }

    /// An id for each of an output's calls, or none at all unless it has one of its own for each.
    pub(super) fn read(&self, output: &str, calls: &[PastCall]) -> Vec<String> {
        let read_with = |pattern: &Regex| {
            let found = Vec::from_iter(pattern.captures_iter(output));
            let ids = found.iter().zip(calls).map(|(found, call)| {
                let id = self.shape.replace(self.hole.spelling(), &found[1]);
                id.replace(Hole::Name.spelling(), &call.name)
            });
            let ids = Vec::from_iter(ids);
            let distinct = HashSet::<&String>::from_iter(&ids).len();
            (found.len() == calls.len() && distinct == calls.len()).then_some(ids)
        };
        self.patterns.iter().find_map(read_with).unwrap_or_default()
    }
}

/// A pattern's text after its last hole.
fn last_literal(pattern: &str) -> &str {
    match split_at_hole(pattern) {
        (_, Some(_), rest) => last_literal(rest),
        (literal, None, _) => literal,
    }
}
