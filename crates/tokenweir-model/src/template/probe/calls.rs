//! Probes for how the template takes calls.

use super::HabitProber;
use super::samples::{answer, call_id, calls, reasoned, result, user, word};
use crate::template::habits::{ArgumentsType, CallLayout, Habits, NoText, TextWithCalls};

impl HabitProber<'_> {
    /// These habits are found together, since a template may show no call until all are right.
    pub(super) fn one_call(&mut self) {
        let mut ways = Vec::new();
        for calls in [CallLayout::Together, CallLayout::WrittenOut] {
            for (results_as_user, names_results) in [(false, false), (false, true), (true, false)] {
                for arguments in [ArgumentsType::Object, ArgumentsType::Text] {
                    for no_text in [NoText::Empty, NoText::Null, NoText::Absent] {
                        ways.push(Habits {
                            calls,
                            results_as_user,
                            names_results,
                            arguments,
                            no_text,
                            ..self.habits.clone()
                        });
                    }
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
        self.choose(ways, |habits| habits, |p| p.shows(&probe));
    }

    pub(super) fn several_calls(&mut self) {
        let two = [user(1), calls(&[2, 3]), result(2, 4), result(3, 5)];
        // Results that become the user's are several user messages in a row.
        let ways = [self.habits.calls, CallLayout::OnePerTurn].map(|calls| {
            [false, true].map(|alternates| Habits {
                calls,
                alternates,
                ..self.habits.clone()
            })
        });
        self.choose(ways.concat(), |habits| habits, |p| p.keeps(&two));
    }

    pub(super) fn odd_calls(&mut self) {
        let mut cut_off = calls(&[2]);
        cut_off.calls[0].arguments = r#"{"city": "Qword2"#.to_owned();
        self.turn_on_for(&[&[user(1), cut_off, result(2, 3)]], |habits| {
            &mut habits.wraps_broken_arguments
        });

        let (mut call, mut outcome) = (calls(&[2]), result(2, 3));
        call.calls[0].id = "call_of_another_server".to_owned();
        outcome.call_id = Some(call.calls[0].id.clone());
        self.turn_on_for(&[&[user(1), call, outcome]], |habits| &mut habits.short_ids);

        let mut again = calls(&[6]);
        again.calls[0].id = call_id(3);
        let first = [user(1), calls(&[2, 3]), result(2, 4), result(3, 5)];
        let reused = [first.as_slice(), &[again, result(3, 7)]].concat();
        self.turn_on_for(&[&reused], |habits| &mut habits.unique_ids);
    }

    /// The text itself may be dropped, as the model was trained so, but not the call.
    pub(super) fn text_with_calls(&mut self) {
        let mut talkative = reasoned(calls(&[3]));
        talkative.content = vec![word(2)];
        let probe = [user(1), talkative, result(3, 4)];
        let ways = [
            TextWithCalls::Content,
            TextWithCalls::JoinsReasoning,
            TextWithCalls::TurnBefore,
        ];
        self.choose(
            ways,
            |habits| &mut habits.text_with_calls,
            |p| p.render(&probe).is_some_and(|text| text.contains(&word(3))),
        );
    }
}
