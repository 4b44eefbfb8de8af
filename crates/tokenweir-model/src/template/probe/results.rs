//! Probes for results that are out of order, missing, or without a call.

use super::HabitProber;
use super::samples::{answer, call_id, calls, result, user};
use crate::template::habits::CallLayout;

impl HabitProber<'_> {
    pub(super) fn odd_results(&mut self) {
        // Otherwise every probe would fail, whatever the habit.
        if !self.shows(&[user(1), calls(&[2]), result(2, 3)]) {
            return;
        }
        let shows_turn_whole = self.habits.calls == CallLayout::Together;
        if shows_turn_whole && !self.habits.results_as_user {
            self.choose([true], |habits| &mut habits.pairs_by_id, Self::shows_pairs);
        }

        let interrupted_early = [user(1), calls(&[2]), user(3), result(2, 4), answer(5)];
        let interrupted_late = [user(1), calls(&[2, 3]), result(2, 4), user(5), result(3, 6)];
        self.habits.results_follow_calls = self.habits.calls == CallLayout::OnePerTurn
            || !self.shows_all(&[&interrupted_early, &interrupted_late]);

        self.habits.answers_every_call = !self.takes_unanswered_calls();

        let strays: [&[_]; 6] = [
            &[result(9, 1), user(2)],
            &[user(1), result(9, 2)],
            &[user(1), answer(2), result(9, 3), answer(4), user(5)],
            &[user(1), calls(&[2]), result(2, 3), result(9, 4)],
            &[user(1), calls(&[2]), result(2, 3), result(2, 4)],
            &[
                user(1),
                calls(&[2, 3]),
                result(2, 4),
                result(3, 5),
                answer(6),
                result(3, 7),
            ],
        ];
        self.habits.quotes_stray_results = !self.shows_all(&strays);
    }

    /// Whether results in the wrong order can still be told apart.
    fn shows_pairs(&self) -> bool {
        let probe = |first, second| [user(1), calls(&[2, 3]), result(first, 4), result(second, 5)];
        let (in_order, swapped) = (probe(2, 3), probe(3, 2));
        let Some(text) = self.render(&swapped) else {
            return false;
        };
        // An id that is shown only once ties nothing together.
        let has_lone_id = text.matches(&call_id(2)).count() == 1;
        self.keeps(&swapped) && !has_lone_id && self.render(&in_order) != Some(text)
    }

    fn takes_unanswered_calls(&self) -> bool {
        let interrupted = [user(1), calls(&[2]), user(3), answer(4), user(5)];
        let half = |call| [user(1), calls(&[2, 3]), result(call, 4), answer(5), user(6)];
        let answered = [user(1), calls(&[2]), result(2, 3)];
        let opens_turn = |text: String| self.ends_like(&text, &[&answered[..1], &answered]);
        self.shows(&interrupted)
            && self.keeps(&half(3))
            && self.render(&half(2)) != self.render(&half(3))
            && self.shown(&answered[..2]).is_some_and(opens_turn)
    }
}
