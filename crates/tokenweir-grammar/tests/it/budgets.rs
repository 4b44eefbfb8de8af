//! A generation that goes on after its reasoning was ended for it, as a thinking budget does.

use rand::prelude::*;
use serde_json::json;
use tokenweir_core::{Output, Status};
use tokenweir_grammar::{Constraint, ToolChoice};

use crate::samples::{call, constraint, json_answer, options, output};
use crate::toy::Toy;

fn reasoning_toys() -> impl Iterator<Item = Toy> {
    Toy::all().filter(|toy| toy.format().has_reasoning())
}

fn opener(toy: &Toy) -> String {
    let written = toy.format().write(&output("\0", "", Vec::new()));
    let opener = written.split('\0').next().unwrap();
    opener.to_owned()
}

/// Walks the grammar that follows `so_far`, and decodes all of the output.
fn go_on(
    toy: &Toy,
    constraint: &Constraint,
    prompt: &str,
    so_far: &str,
    random: &mut StdRng,
) -> Output {
    let grammar = toy.grammar(constraint, &options(), prompt).after(so_far);
    let grammar = grammar.unwrap_or_else(|| panic!("{:?}: {so_far:?}", toy.format()));
    let rest = toy.walk(&toy.matcher(&grammar), random);
    toy.decode(&[toy.encode(so_far), rest].concat(), &options(), prompt)
}

#[test]
fn a_forced_call_or_answer_follows_the_forced_end_of_reasoning() {
    let mut random = StdRng::seed_from_u64(10);
    let named = constraint(ToolChoice::Named("plan".to_owned()));
    let json = json_answer(ToolChoice::None, json!({"const": {"a": 1}}));
    for toy in reasoning_toys() {
        let (opener, end) = (opener(&toy), toy.format().end_of_reasoning().unwrap());
        let opened_by_prompt =
            [toy.format().spec().message_start().unwrap_or(""), &opener].concat();
        let half_marker = String::from_iter(end.trim_start().chars().take(3));
        let to_answer = [end.as_str(), &toy.format().start_of_answer()].concat();
        for (prompt, opener, thought, end) in [
            ("", opener.as_str(), "Hm".to_owned(), &end),
            ("", &opener, "Use `".to_owned(), &end),
            (&opened_by_prompt, "", format!("Hm {half_marker}"), &end),
            (&opened_by_prompt, "", String::new(), &to_answer),
        ] {
            let so_far = [opener, &thought, end].concat();
            let context = format!("{:?} after {so_far:?}", toy.format());

            let read = go_on(&toy, &named, prompt, &so_far, &mut random);
            let calls = Vec::from_iter(read.calls.iter().map(|call| (&*call.name, call.status)));
            assert_eq!(calls, [("plan", Status::Complete)], "{context}");
            assert_eq!(read.reasoning.trim(), thought.trim(), "{context}");

            let read = go_on(&toy, &json, prompt, &so_far, &mut random);
            assert_eq!(
                String::from_iter(read.content.split_whitespace()),
                r#"{"a":1}"#,
                "{context}"
            );
            assert_eq!(read.reasoning.trim(), thought.trim(), "{context}");
        }
    }
}

#[test]
fn a_free_choice_stays_free_and_strict_after_it() {
    for toy in reasoning_toys() {
        let grammar = toy.grammar(&constraint(ToolChoice::Auto), &options(), "");
        // In two steps, as when a worker has failed before the budget ran out.
        let in_reasoning = grammar.after(&format!("{}Hm", opener(&toy))).unwrap();
        let rest = in_reasoning.after(&toy.format().end_of_reasoning().unwrap());
        let matcher = toy.matcher(&rest.unwrap());
        let outputs = [
            output("", "Yes.", Vec::new()),
            output("", "", vec![call("write", json!({"text": "a"}))]),
            output("", "", vec![call("write", json!({}))]),
        ];
        assert_eq!(
            outputs.map(|output| toy.accepts(&matcher, &toy.format().write(&output))),
            [true, true, false],
            "{:?}",
            toy.format()
        );
    }
}
