//! Probes for who may speak when.

use super::HabitProber;
use super::samples::{THOUGHT, answer, calls, reasoned, result, say, system, user, word};
use crate::Role;
use crate::template::habits::{FirstTurn, LateInstruction, SystemPrompt};

impl HabitProber<'_> {
    pub(super) fn order_of_turns(&mut self) {
        let repeats = [user(1), user(2), answer(3), answer(4), user(5)];
        self.turn_on_for(&[&repeats], |habits| &mut habits.alternates);

        let interrupted = [user(1), calls(&[2]), result(2, 3), user(4)];
        self.turn_on_for(&[&interrupted], |habits| &mut habits.user_joins_result);

        let resumed = [
            user(1),
            answer(2),
            calls(&[3]),
            result(3, 4),
            answer(5),
            user(6),
        ];
        self.turn_on_for(&[&resumed], |habits| &mut habits.user_follows_answer);
    }

    pub(super) fn first_turn(&mut self) {
        let greeting = [system(0), answer(1), user(2)];
        let acting = [system(0), calls(&[1]), result(1, 2)];
        let probes = [
            &greeting,
            &greeting[1..],
            &acting,
            &acting[1..],
            &acting[..1],
        ];
        self.choose(
            [
                FirstTurn::Any,
                FirstTurn::UserAfterGreeting,
                FirstTurn::User,
            ],
            |habits| &mut habits.first_turn,
            |p| probes.iter().all(|probe| p.keeps(probe)),
        );
    }

    pub(super) fn system_prompt(&mut self) {
        let probe = [system(0), user(1), calls(&[2]), result(2, 3)];
        let ways = [
            SystemPrompt::Message,
            SystemPrompt::MessageIfUserIsLast,
            SystemPrompt::InFirstUserMessage,
        ];
        self.choose(
            ways,
            |habits| &mut habits.system,
            |p| p.shows_all(&[&probe[..2], &probe]),
        );
    }

    pub(super) fn later_instructions(&mut self) {
        self.habits.late_system = LateInstruction::Folded;
        self.choose(
            [Role::System, Role::User].map(LateInstruction::As),
            |habits| &mut habits.late_system,
            |p| p.keeps_in_place(Role::System),
        );

        // A template that prints any role it is given has not thereby been trained on this one.
        self.habits.late_developer = self.habits.late_system;
        if self.template.quotes("developer") {
            self.choose(
                [LateInstruction::As(Role::Developer)],
                |habits| &mut habits.late_developer,
                |p| p.keeps_in_place(Role::Developer),
            );
        }

        if self.habits.late_system.moves() {
            self.choose(
                [true],
                |habits| &mut habits.keeps_system_before_user,
                Self::shows_system_before_user,
            );
        }
    }

    /// There it can cost neither reasoning nor the opening of the next turn, since the user's message decides both.
    fn shows_system_before_user(&self) -> bool {
        let chatting = [
            user(1),
            system(2),
            user(3),
            answer(4),
            system(5),
            system(6),
            user(7),
            calls(&[8]),
            result(8, 9),
            system(10),
            user(11),
        ];
        let interrupted = [
            user(1),
            calls(&[2, 3]),
            result(2, 4),
            system(5),
            user(6),
            result(3, 7),
        ];
        let opening = |second| {
            let text = self.shown(&[system(0), user(1), second, user(3)])?;
            Some(text.split_once(&word(2))?.0.to_owned())
        };
        let is_unlike_answer = |note: String| Some(note) != opening(answer(2));
        self.shows(&chatting)
            && self.keeps(&interrupted)
            && opening(system(2)).is_some_and(is_unlike_answer)
    }

    /// Whether an instruction shows where it stands, and costs neither reasoning nor the opening of the next turn.
    fn keeps_in_place(&self, role: Role) -> bool {
        let note = |number| say(role, number);
        let looping = [
            system(0),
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
        let between_results = [user(1), calls(&[2, 3]), result(2, 4), note(5), result(3, 6)];
        self.shows(&chatting)
            && self
                .render(&between_results)
                .is_some_and(|text| text.contains(&word(5)))
            && with.contains(THOUGHT) == without.contains(THOUGHT)
            && self.ends_like(&with, &[&looping[..4], &[user(1)]])
    }
}
