//! Probes for what a message's content and reasoning have to look like.

use super::HabitProber;
use super::samples::{THOUGHT, answer, calls, reasoned, result, system, user, word, words};
use crate::template::habits::ReasoningPlace;
use crate::template::mend::PromptEnd;
use crate::{Message, Role};

const REASONING_FIELDS: [&str; 5] = [
    "reasoning_content",
    "thinking",
    "reasoning",
    "thought",
    "tool_plan",
];
const ROLES: [Role; 4] = [Role::System, Role::User, Role::Assistant, Role::Tool];

impl HabitProber<'_> {
    pub(super) fn content_type(&mut self) {
        let all = [ROLES.as_slice(), &[Role::Developer]].concat();
        self.choose(
            [vec![], all, vec![Role::User]],
            |habits| &mut habits.needs_parts,
            |p| p.shows(&[user(1), answer(2), user(3)]),
        );
    }

    pub(super) fn reasoning(&mut self) {
        let (calling, answering) = (
            [user(1), reasoned(calls(&[2])), result(2, 3)],
            [user(1), reasoned(answer(2))],
        );
        let fields = REASONING_FIELDS.map(ReasoningPlace::Field);
        let ways = fields.into_iter().chain([ReasoningPlace::Part]);
        // Most templates keep reasoning only since the user's last message, and some only beside calls.
        let is_in_prompt = self.choose(
            ways.clone(),
            |habits| &mut habits.reasoning,
            |p| has_thought(p.shown(&calling)) || has_thought(p.shown(&answering)),
        );
        if !is_in_prompt {
            // Others show it only at the end of a transcript, from which the output format is found.
            self.choose(
                ways,
                |habits| &mut habits.reasoning,
                |p| has_thought(p.render_to(&answering, PromptEnd::LastMessage)),
            );
        }
    }

    pub(super) fn parts(&mut self) {
        for role in ROLES {
            let probe = changing(role, |content, number| content.push(word(number)));
            let shows_texts = |p: &Self| {
                p.render(&probe).is_some_and(|text| {
                    let is_dumped = text.contains("'text'") || text.contains(r#""text""#);
                    !is_dumped && words(&probe).all(|word| text.contains(word))
                })
            };
            let with_role = [self.habits.takes_parts.as_slice(), &[role]].concat();
            self.choose([with_role], |habits| &mut habits.takes_parts, shows_texts);
        }
    }

    pub(super) fn empty_messages(&mut self) {
        for role in ROLES {
            let probe = changing(role, |content, _| *content = vec![String::new()]);
            let without_role = self.habits.needs_text.clone();
            let with_role = [without_role.as_slice(), &[role]].concat();
            self.choose(
                [without_role, with_role],
                |habits| &mut habits.needs_text,
                |p| p.keeps(&probe) && p.keeps(&probe[1..]),
            );
        }
    }
}

/// A conversation with every role, in which the texts of one are changed. `change` also gets an unused number.
fn changing(role: Role, change: impl Fn(&mut Vec<String>, u8)) -> [Message; 6] {
    let mut probe = [
        system(0),
        user(1),
        calls(&[2]),
        result(2, 3),
        answer(4),
        user(5),
    ];
    for (message, number) in probe.iter_mut().zip(10..) {
        if message.role == role && message.calls.is_empty() {
            change(&mut message.content, number);
        }
    }
    probe
}

/// Whether the reasoning shows as text, and not inside a dump of the part that holds it.
fn has_thought(rendering: Option<String>) -> bool {
    rendering.is_some_and(|text| {
        text.contains(THOUGHT)
            && !text.contains("'type': 'thinking'")
            && !text.contains(r#""type": "thinking""#)
    })
}
