//! Which call each result answers.

use std::collections::{BTreeSet, HashMap};

use crate::{Message, Role};

/// What stands for the result of a call that has none.
pub(crate) const NO_RESULT: &str = "[This call returned no result.]";

/// What a result answers. Calls are numbered over the whole conversation, from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pairing {
    /// A call that the assistant has just made.
    Answers(usize),
    /// A call that has a result already, or after which the assistant has spoken again.
    Late(usize),
    /// No call of the conversation.
    Orphan,
}

impl Pairing {
    pub(crate) fn call(self) -> Option<usize> {
        match self {
            Self::Answers(call) | Self::Late(call) => Some(call),
            Self::Orphan => None,
        }
    }
}

/// One entry for each message, which is `None` unless it is a result. No entry depends on a later message.
pub(crate) fn pair_results(messages: &[Message]) -> Vec<Option<Pairing>> {
    let mut calls = CallIndex::default();
    let mut previous = Role::User;
    let pairings = messages.iter().map(|message| {
        if message.role == Role::Assistant && previous != Role::Assistant {
            calls.waiting.clear();
        }
        previous = message.role;
        for call in &message.calls {
            calls.add(&call.id, &call.name);
        }
        (message.role == Role::Tool).then(|| calls.pair(message))
    });
    pairings.collect()
}

/// What a result can tell its call by.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Clue<'a> {
    Id(&'a str),
    Name(&'a str),
    Order,
}

#[derive(Default)]
struct CallIndex<'a> {
    /// The calls just made, under each of their clues.
    waiting: BTreeSet<(Clue<'a>, usize)>,
    is_answered: Vec<bool>,
    latest_with_id: HashMap<&'a str, usize>,
}

impl<'a> CallIndex<'a> {
    fn add(&mut self, id: &'a str, name: &'a str) {
        let number = self.is_answered.len();
        self.is_answered.push(false);
        self.latest_with_id.insert(id, number);
        let clues = [Clue::Id(id), Clue::Name(name), Clue::Order];
        self.waiting.extend(clues.map(|clue| (clue, number)));
    }

    fn pair(&mut self, result: &'a Message) -> Pairing {
        let answered = match result.call_id.as_deref().filter(|id| !id.is_empty()) {
            Some(id) => match self.latest_with_id.get(id).copied() {
                Some(latest) => {
                    let answered = self.answer(Clue::Id(id));
                    return answered.map_or(Pairing::Late(latest), Pairing::Answers);
                }
                // The client may have given the call no id.
                None => self.answer(Clue::Id("")),
            },
            None => {
                let name = result.name.as_deref();
                let named = name.and_then(|name| self.answer(Clue::Name(name)));
                named.or_else(|| self.answer(Clue::Order))
            }
        };
        answered.map_or(Pairing::Orphan, Pairing::Answers)
    }

    /// Marks the first waiting call that has this clue as answered.
    fn answer(&mut self, clue: Clue<'a>) -> Option<usize> {
        loop {
            let &(_, number) = self.waiting.range((clue, 0)..(clue, usize::MAX)).next()?;
            self.waiting.remove(&(clue, number));
            if !std::mem::replace(&mut self.is_answered[number], true) {
                return Some(number);
            }
        }
    }
}
