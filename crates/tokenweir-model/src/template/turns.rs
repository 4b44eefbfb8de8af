//! Rearranges a client's messages into turns that a template takes, with nothing lost and nothing moved.
//!
//! Each step looks only at a message and its neighbours, so a longer conversation begins as the shorter one did.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::mem;

use super::habits::{Calls, Habits, LateInstruction, SystemPrompt, TextWithCalls};
use crate::{Message, Role};

const BETWEEN_PARTS: &str = "\n";
const BETWEEN_MESSAGES: &str = "\n\n";

/// A message that borrows from the request whatever has not been changed.
#[derive(Debug)]
pub(super) struct Turn<'a> {
    pub(super) role: Role,
    pub(super) parts: Vec<Cow<'a, str>>,
    pub(super) name: Option<&'a str>,
    pub(super) reasoning: Option<Cow<'a, str>>,
    pub(super) calls: Vec<Call<'a>>,
    pub(super) call_id: Option<Cow<'a, str>>,
}

#[derive(Debug)]
pub(super) struct Call<'a> {
    pub(super) id: Cow<'a, str>,
    pub(super) name: &'a str,
    pub(super) arguments: &'a str,
}

impl<'a> Turn<'a> {
    fn new(role: Role) -> Self {
        Self {
            role,
            parts: Vec::new(),
            name: None,
            reasoning: None,
            calls: Vec::new(),
            call_id: None,
        }
    }

    /// The content as one string.
    pub(super) fn text(&self) -> Cow<'_, str> {
        match self.parts.as_slice() {
            [only] => Cow::Borrowed(only),
            parts => parts.join(BETWEEN_PARTS).into(),
        }
    }

    pub(super) fn has_text(&self) -> bool {
        self.parts.iter().any(|part| !part.is_empty())
    }

    pub(super) fn append(&mut self, text: &str) {
        match self.parts.last_mut() {
            Some(last) => last.to_mut().push_str(text),
            None => self.parts.push(text.to_owned().into()),
        }
    }

    fn add_paragraph(&mut self, text: &str) {
        if self.parts.len() > 1 {
            self.parts = vec![self.text().into_owned().into()];
        }
        if self.has_text() && !text.is_empty() {
            self.append(BETWEEN_MESSAGES);
        }
        self.append(text);
    }

    fn put_after(&mut self, mut earlier: Self) {
        earlier.add_paragraph(&self.text());
        self.parts = earlier.parts;
    }

    fn is_instruction(&self) -> bool {
        matches!(self.role, Role::System | Role::Developer)
    }
}

pub(super) fn arrange<'a>(messages: &'a [Message], habits: &Habits) -> Vec<Turn<'a>> {
    let mut turns = borrow(messages, habits);
    let leading = turns
        .iter()
        .take_while(|turn| turn.is_instruction())
        .count();
    let system = turns.drain(..leading).reduce(|mut system, next| {
        system.add_paragraph(&next.text());
        system
    });
    turns = place_late_instructions(turns, habits);
    turns = place_text_with_calls(turns, habits.text_with_calls);
    turns = separate_calls(turns, habits.calls);
    turns = join_neighbours(turns, habits);
    if let Some(system) = system {
        place_system_prompt(system, &mut turns, habits.system);
    }
    turns
}

/// The messages as turns, with each call and its result under an id that the template takes.
fn borrow<'a>(messages: &'a [Message], habits: &Habits) -> Vec<Turn<'a>> {
    let mut known_calls: HashMap<&str, (Cow<'a, str>, &'a str)> = HashMap::new();
    let mut count = 0;
    let turns = messages.iter().map(|message| {
        let mut turn = Turn::new(message.role);
        turn.parts = message.content.iter().map(Cow::from).collect();
        turn.name = message.name.as_deref();
        turn.reasoning = message
            .reasoning
            .as_deref()
            .filter(|text| !text.is_empty())
            .map(Cow::from);
        for call in &message.calls {
            let id = history_id(&call.id, &call.name, count, habits);
            known_calls.insert(&call.id, (id.clone(), &call.name));
            turn.calls.push(Call {
                id,
                name: &call.name,
                arguments: &call.arguments,
            });
            count += 1;
        }
        if let Some(given) = message.call_id.as_deref() {
            let call = known_calls.get(given);
            turn.call_id = Some(call.map_or_else(
                || history_id(given, turn.name.unwrap_or_default(), count, habits),
                |(id, _)| id.clone(),
            ));
            turn.name = turn
                .name
                .or(call.map(|&(_, name)| name).filter(|_| habits.names_results));
        }
        turn
    });
    turns.collect()
}

fn history_id<'a>(given: &'a str, name: &str, index: usize, habits: &Habits) -> Cow<'a, str> {
    let id = habits.format.as_ref().map_or(Cow::from(given), |format| {
        format.history_call_id(given, name, index).into()
    });
    let is_short = id.len() == 9 && id.bytes().all(|byte| byte.is_ascii_alphanumeric());
    if habits.short_ids && !is_short {
        format!("{index:09}").into()
    } else {
        id
    }
}

fn place_late_instructions<'a>(turns: Vec<Turn<'a>>, habits: &Habits) -> Vec<Turn<'a>> {
    let takes_instructions = |turn: &Turn| matches!(turn.role, Role::User | Role::Tool);
    let mut placed: Vec<Turn> = Vec::with_capacity(turns.len());
    let mut turns = turns.into_iter().peekable();
    while let Some(mut turn) = turns.next() {
        if turn.is_instruction() {
            let way = if turn.role == Role::System {
                habits.late_system
            } else {
                habits.late_developer
            };
            if let LateInstruction::As(role) = way {
                turn.role = role;
            } else if let Some(previous) = placed
                .last_mut()
                .filter(|previous| takes_instructions(previous))
            {
                previous.add_paragraph(&turn.text());
                continue;
            } else if let Some(next) = turns.peek_mut().filter(|next| next.role != Role::Assistant)
            {
                next.put_after(turn);
                continue;
            } else {
                turn.role = Role::User;
            }
        }
        placed.push(turn);
    }
    placed
}

fn place_text_with_calls(turns: Vec<Turn<'_>>, way: TextWithCalls) -> Vec<Turn<'_>> {
    let mut placed = Vec::with_capacity(turns.len());
    for mut turn in turns {
        match way {
            _ if turn.calls.is_empty() || !turn.has_text() => {}
            TextWithCalls::Content => {}
            TextWithCalls::JoinsReasoning => {
                if let Some(reasoning) = turn.reasoning.take() {
                    turn.put_after(Turn {
                        parts: vec![reasoning],
                        ..Turn::new(Role::Assistant)
                    });
                }
            }
            TextWithCalls::TurnBefore => {
                let calls = Turn {
                    calls: mem::take(&mut turn.calls),
                    ..Turn::new(Role::Assistant)
                };
                placed.push(mem::replace(&mut turn, calls));
            }
        }
        placed.push(turn);
    }
    placed
}

/// Gives each call a turn of its own, just before its result.
fn separate_calls(turns: Vec<Turn<'_>>, way: Calls) -> Vec<Turn<'_>> {
    let stays_whole = |turn: &Turn| match way {
        Calls::Together => true,
        Calls::OnePerTurn => turn.calls.len() < 2,
        Calls::OneToolPerTurn => turn
            .calls
            .iter()
            .all(|call| call.name == turn.calls[0].name),
    };
    let mut separated = Vec::with_capacity(turns.len());
    let mut turns = turns.into_iter().peekable();
    while let Some(mut turn) = turns.next() {
        if stays_whole(&turn) {
            separated.push(turn);
            continue;
        }
        let places: HashMap<_, _> = turn
            .calls
            .iter()
            .map(|call| call.id.clone())
            .zip(0..)
            .collect();
        let mut waiting: BTreeMap<_, _> = (0..).zip(mem::take(&mut turn.calls)).collect();
        let mut first = Some(turn);
        let mut turn_of = |call| Turn {
            calls: vec![call],
            ..first.take().unwrap_or(Turn::new(Role::Assistant))
        };
        while let Some(next) =
            turns.next_if(|next| !waiting.is_empty() && next.role != Role::Assistant)
        {
            if next.role == Role::Tool {
                let answered = next
                    .call_id
                    .as_ref()
                    .and_then(|id| waiting.remove(places.get(id)?));
                separated.extend(
                    answered
                        .or_else(|| Some(waiting.pop_first()?.1))
                        .map(&mut turn_of),
                );
            } else if !turns.peek().is_some_and(|after| after.role == Role::Tool) {
                separated.extend(mem::take(&mut waiting).into_values().map(&mut turn_of));
            }
            separated.push(next);
        }
        separated.extend(waiting.into_values().map(turn_of));
    }
    separated
}

fn join_neighbours<'a>(turns: Vec<Turn<'a>>, habits: &Habits) -> Vec<Turn<'a>> {
    let mut joined: Vec<Turn> = Vec::with_capacity(turns.len());
    for mut turn in turns {
        if turn.role == Role::Tool && habits.results_as_user {
            turn = Turn {
                parts: turn.parts,
                ..Turn::new(Role::User)
            };
        }
        let joins = |previous: &Turn| match (previous.role, turn.role) {
            (Role::User, Role::User) => habits.alternates,
            (Role::Assistant, Role::Assistant) => {
                habits.alternates && previous.calls.is_empty() && turn.calls.is_empty()
            }
            (Role::Tool, Role::User) => habits.user_joins_result,
            _ => false,
        };
        match joined.last_mut().filter(|previous| joins(previous)) {
            Some(previous) => previous.add_paragraph(&turn.text()),
            None => joined.push(turn),
        }
    }
    joined
}

fn place_system_prompt<'a>(system: Turn<'a>, turns: &mut Vec<Turn<'a>>, way: SystemPrompt) {
    let is_message = match way {
        SystemPrompt::Message => true,
        SystemPrompt::MessageIfUserIsLast => {
            turns.last().is_some_and(|last| last.role == Role::User)
        }
        SystemPrompt::InFirstUserMessage => false,
    };
    match turns.first_mut() {
        Some(first) if !is_message && first.role == Role::User => first.put_after(system),
        _ => turns.insert(
            0,
            Turn {
                role: if is_message { Role::System } else { Role::User },
                ..system
            },
        ),
    }
}
