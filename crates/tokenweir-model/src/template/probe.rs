//! Finds a template's habits by rendering small conversations and looking for their words in the result.

use serde_json::json;

use super::Variant;
use super::habits::{
    Arguments, Calls, Habits, LateInstruction, NoText, Reasoning, SystemPrompt, TextWithCalls,
};
use crate::control::Guard;
use crate::{Conversation, Message, PastCall, Role};

const REASONING_FIELDS: [&str; 5] = [
    "reasoning_content",
    "thinking",
    "reasoning",
    "thought",
    "tool_plan",
];
const THOUGHT: &str = "Qthought";

pub(super) fn habits(template: &Variant) -> Habits {
    let mut prober = Prober {
        template,
        habits: Habits::default(),
        shows_calls: true,
    };
    prober.content();
    prober.one_call();
    prober.other_calls();
    prober.assistant_turns();
    prober.order_of_turns();
    prober.instructions();
    prober.parts();
    prober.habits
}

struct Prober<'a> {
    template: &'a Variant,
    habits: Habits,
    /// Some templates show only the results of calls, and then no probe looks for arguments.
    shows_calls: bool,
}

impl Prober<'_> {
    fn content(&mut self) {
        use Role::{Assistant, Developer, System, Tool, User};
        let ways = [
            vec![],
            vec![System, Developer, User, Assistant, Tool],
            vec![User],
        ];
        self.choose(
            ways,
            |habits| &mut habits.needs_parts,
            |p| p.shows(&[user(1), answer(2), user(3)]),
        );
    }

    /// These habits are found together, since a template may show no call until all are right.
    fn one_call(&mut self) {
        let mut ways = Vec::new();
        for (results_as_user, names_results) in [(false, false), (false, true), (true, false)] {
            for arguments in [Arguments::Object, Arguments::Text] {
                for no_text in [NoText::Empty, NoText::Null, NoText::Absent] {
                    ways.push(Habits {
                        results_as_user,
                        names_results,
                        arguments,
                        no_text,
                        ..self.habits.clone()
                    });
                }
            }
        }
        let probe = [
            user(1),
            calls(&[2]),
            result(2, 3),
            answer(4),
            user(5),
            calls(&[6]),
            result(6, 7),
        ];
        self.shows_calls = self.choose(ways.clone(), |habits| habits, |p| p.shows(&probe));
        if !self.shows_calls {
            self.choose(ways, |habits| habits, |p| p.shows(&probe));
        }
    }

    fn other_calls(&mut self) {
        let two = [user(1), calls(&[2, 3]), result(2, 4), result(3, 5)];
        self.habits.calls = match self.render(&two) {
            None => Calls::OnePerTurn,
            Some(text) if self.shows_calls && !text.contains(&word(3)) => Calls::OneToolPerTurn,
            Some(_) => Calls::Together,
        };

        let mut cut_off = calls(&[2]);
        cut_off.calls[0].arguments = r#"{"city": "Qword2"#.to_owned();
        let is_shown = |p: &Self| p.shows(&[user(1), cut_off.clone(), result(2, 3)]);
        self.choose(
            [false, true],
            |habits| &mut habits.wraps_broken_arguments,
            is_shown,
        );

        let (mut call, mut outcome) = (calls(&[2]), result(2, 3));
        call.calls[0].id = "call_of_another_server".to_owned();
        outcome.call_id = Some(call.calls[0].id.clone());
        self.choose(
            [false, true],
            |habits| &mut habits.short_ids,
            |p| p.shows(&[user(1), call.clone(), outcome.clone()]),
        );
    }

    fn assistant_turns(&mut self) {
        // Most templates keep reasoning only since the user's last message, and some only beside calls.
        let has_thought = |p: &Self| {
            let probes = [
                vec![user(1), reasoned(calls(&[2])), result(2, 3)],
                vec![user(1), reasoned(answer(2))],
            ];
            probes
                .iter()
                .any(|probe| p.shown(probe).is_some_and(|text| has_plain(&text, THOUGHT)))
        };
        let ways = REASONING_FIELDS
            .map(Reasoning::Field)
            .into_iter()
            .chain([Reasoning::Part]);
        if !self.choose(ways.clone(), |habits| &mut habits.reasoning, has_thought) {
            // Others show it only at the end of a transcript, from which the output format is found.
            self.choose(
                ways,
                |habits| &mut habits.reasoning,
                Self::ends_with_thought,
            );
        }

        let talkative = [user(1), with_text(2, reasoned(calls(&[3]))), result(3, 4)];
        let ways = [
            TextWithCalls::Content,
            TextWithCalls::JoinsReasoning,
            TextWithCalls::TurnBefore,
        ];
        self.choose(
            ways,
            |habits| &mut habits.text_with_calls,
            |p| p.render(&talkative).is_some(),
        );
    }

    fn ends_with_thought(&self) -> bool {
        let conversation = Conversation::new(vec![user(1), reasoned(answer(2))]);
        self.template
            .render_transcript(&conversation, &self.habits, None)
            .is_ok_and(|text| has_plain(&text, THOUGHT))
    }

    fn order_of_turns(&mut self) {
        let repeats = [user(1), user(2), answer(3), answer(4), user(5)];
        self.choose(
            [false, true],
            |habits| &mut habits.alternates,
            |p| p.shows(&repeats),
        );
        let interrupted = [user(1), calls(&[2]), result(2, 3), user(4)];
        self.choose(
            [false, true],
            |habits| &mut habits.user_joins_result,
            |p| p.shows(&interrupted),
        );
    }

    fn instructions(&mut self) {
        let system = || say(Role::System, 9);
        let probes = [
            vec![system(), user(1)],
            vec![system(), user(1), calls(&[2]), result(2, 3)],
        ];
        let ways = [
            SystemPrompt::Message,
            SystemPrompt::MessageIfUserIsLast,
            SystemPrompt::InFirstUserMessage,
        ];
        self.choose(
            ways,
            |habits| &mut habits.system,
            |p| probes.iter().all(|probe| p.shows(probe)),
        );

        self.habits.late_system = LateInstruction::Folded;
        let ways = [Role::System, Role::User].map(LateInstruction::As);
        self.choose(
            ways,
            |habits| &mut habits.late_system,
            |p| p.keeps_in_place(Role::System),
        );

        // A template that prints any role it is given has not thereby been trained on this one.
        self.habits.late_developer = self.habits.late_system;
        if self.template.quotes("developer") {
            let ways = [LateInstruction::As(Role::Developer)];
            self.choose(
                ways,
                |habits| &mut habits.late_developer,
                |p| p.keeps_in_place(Role::Developer),
            );
        }
    }

    /// Whether an instruction shows where it stands, and costs neither reasoning nor the opening of the next turn.
    fn keeps_in_place(&self, role: Role) -> bool {
        let note = |number| say(role, number);
        let lead = || say(Role::System, 0);
        let looping = [
            lead(),
            user(1),
            reasoned(calls(&[2])),
            result(2, 3),
            note(4),
        ];
        let chatting = [
            user(1),
            note(2),
            answer(3),
            note(4),
            user(5),
            calls(&[6]),
            result(6, 7),
            note(8),
            answer(9),
        ];
        let (Some(with), Some(without)) = (self.shown(&looping), self.render(&looping[..4])) else {
            return false;
        };
        let ending = |text: &str| text.chars().rev().take(10).collect::<String>();
        let endings = [
            ending(&without),
            ending(&self.render(&[user(1)]).unwrap_or_default()),
        ];
        let between_results = [user(1), calls(&[2, 3]), result(2, 4), note(5), result(3, 6)];
        self.shows(&chatting)
            && self
                .render(&between_results)
                .is_some_and(|text| text.contains(&word(5)))
            && with.contains(THOUGHT) == without.contains(THOUGHT)
            && endings.contains(&ending(&with))
    }

    fn parts(&mut self) {
        for role in [Role::System, Role::User, Role::Assistant, Role::Tool] {
            let mut probe = [
                say(Role::System, 0),
                user(1),
                calls(&[2]),
                result(2, 3),
                answer(4),
                user(5),
            ];
            for (message, number) in probe
                .iter_mut()
                .zip(10..)
                .filter(|(m, _)| m.role == role && m.calls.is_empty())
            {
                message.content.push(word(number));
            }
            let shows_texts = |p: &Self| {
                p.render(&probe).is_some_and(|text| {
                    let is_dumped = text.contains("'text'") || text.contains(r#""text""#);
                    !is_dumped && p.words(&probe).all(|word| text.contains(word))
                })
            };
            let with_role = [self.habits.takes_parts.as_slice(), &[role]].concat();
            self.choose([with_role], |habits| &mut habits.takes_parts, shows_texts);
        }
    }

    /// Sets a habit to the first of `ways` that works, or leaves it as it was and returns false.
    fn choose<T>(
        &mut self,
        ways: impl IntoIterator<Item = T>,
        habit: impl Fn(&mut Habits) -> &mut T,
        works: impl Fn(&Self) -> bool,
    ) -> bool {
        for way in ways {
            let before = std::mem::replace(habit(&mut self.habits), way);
            if works(self) {
                return true;
            }
            *habit(&mut self.habits) = before;
        }
        false
    }

    fn render(&self, messages: &[Message]) -> Option<String> {
        let mut conversation = Conversation::new(messages.to_vec());
        if messages.iter().any(|message| !message.calls.is_empty()) {
            let city = json!({"type": "string", "description": "A city."});
            let parameters =
                json!({"type": "object", "properties": {"city": city}, "required": ["city"]});
            let function =
                json!({"name": "look_up", "description": "Looks up.", "parameters": parameters});
            conversation.tools = vec![json!({"type": "function", "function": function})];
        }
        self.template
            .render(&conversation, &self.habits, &Guard::off(), None)
            .ok()
    }

    /// The rendering, if it has every message's words in their order.
    fn shown(&self, messages: &[Message]) -> Option<String> {
        let text = self.render(messages)?;
        self.words(messages)
            .try_fold(text.as_str(), |rest, word| Some(rest.split_once(word)?.1))?;
        Some(text)
    }

    fn shows(&self, messages: &[Message]) -> bool {
        self.shown(messages).is_some()
    }

    /// The made-up words in these messages' content and arguments.
    fn words<'m>(&self, messages: &'m [Message]) -> impl Iterator<Item = &'m str> {
        messages.iter().flat_map(|message| {
            let calls = message.calls.iter().filter(|_| self.shows_calls);
            message
                .content
                .iter()
                .map(String::as_str)
                .chain(calls.filter_map(|call| call.arguments.split('"').nth(3)))
        })
    }
}

/// Whether the word shows as text, and not inside a dump of the part that holds it.
fn has_plain(text: &str, word: &str) -> bool {
    text.contains(word)
        && !text.contains("'type': 'thinking'")
        && !text.contains(r#""type": "thinking""#)
}

fn word(number: u8) -> String {
    format!("Qword{number}z")
}

fn say(role: Role, number: u8) -> Message {
    Message::new(role, vec![word(number)])
}

pub(super) fn user(number: u8) -> Message {
    say(Role::User, number)
}

fn answer(number: u8) -> Message {
    say(Role::Assistant, number)
}

fn reasoned(mut message: Message) -> Message {
    message.reasoning = Some(THOUGHT.to_owned());
    message
}

fn with_text(number: u8, mut message: Message) -> Message {
    message.content = vec![word(number)];
    message
}

fn calls(numbers: &[u8]) -> Message {
    let call = |&number| {
        let arguments = format!(r#"{{"city": "{}"}}"#, word(number));
        PastCall::new(call_id(number), "look_up".to_owned(), arguments)
    };
    let mut message = Message::new(Role::Assistant, Vec::new());
    message.calls = numbers.iter().map(call).collect();
    message
}

fn result(call: u8, number: u8) -> Message {
    let mut message = say(Role::Tool, number);
    message.call_id = Some(call_id(call));
    message
}

/// An id that every template takes.
fn call_id(number: u8) -> String {
    format!("call{number:05}")
}
