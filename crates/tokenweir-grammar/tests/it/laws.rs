//! For every format: the grammar accepts what the writer writes, and what it accepts decodes to what was demanded.

use rand::prelude::*;
use serde_json::{Value, json};
use tokenweir_core::{Options, Output, Status, Tool};
use tokenweir_grammar::{Constraint, ToolChoice};

use crate::fits::fits;
use crate::samples::{
    call, constraint, json_answer, options, output, random_calls, trip, trip_schema,
};
use crate::toy::Toy;

/// How many outputs each law is tried on, for each format and vocabulary.
fn rounds() -> usize {
    std::env::var("GRAMMAR_ROUNDS").map_or(2, |rounds| rounds.parse().unwrap())
}

fn assert_calls_fit(toy: &Toy, ids: &[u32], output: &Output, options: &Options) {
    for call in &output.calls {
        let context = format!(
            "{:?} wrote {:?}, which gave {call:?}",
            toy.format(),
            toy.text(ids)
        );
        let tool = options
            .tools
            .iter()
            .find(|tool| tool.name == call.name)
            .expect(&context);
        assert_eq!(call.status, Status::Complete, "{context}");
        assert!(
            fits(
                &serde_json::from_str(&call.arguments).expect(&context),
                &tool.parameters
            ),
            "{context}"
        );
    }
}

#[test]
fn what_the_writer_writes_is_accepted() {
    let mut random = StdRng::seed_from_u64(1);
    for toy in Toy::all() {
        let constraints = [
            constraint(ToolChoice::Required),
            constraint(ToolChoice::Auto),
            json_answer(ToolChoice::Auto, trip_schema()),
        ];
        let [forced, free, json] =
            constraints.map(|constraint| toy.matcher(&toy.grammar(&constraint, &options(), "")));
        for _ in 0..rounds() {
            let reasoning = if random.random() {
                "One <b> at a time.\n\nSo:"
            } else {
                ""
            };
            let calls = random_calls(&mut random);
            let has_bare_calls = toy
                .format()
                .write(&output("", "", calls.clone()))
                .starts_with(['{', '[']);
            let cases = [
                (&forced, output(reasoning, "", calls.clone())),
                (
                    &free,
                    output(
                        reasoning,
                        if has_bare_calls { "" } else { "One moment." },
                        calls.clone(),
                    ),
                ),
                (
                    &free,
                    output(
                        reasoning,
                        "{\"name\": \"Ann\"} is <not> a call.",
                        Vec::new(),
                    ),
                ),
                (&json, output(reasoning, "", calls)),
                (
                    &json,
                    output(reasoning, &format!("{:#}", trip(&mut random)), Vec::new()),
                ),
            ];
            for (case, (matcher, output)) in cases.into_iter().enumerate() {
                let text = toy.format().write(&output);
                assert!(
                    toy.accepts(matcher, &text),
                    "{:?} with {:?} refuses case {case}: {text:?}",
                    toy.format(),
                    toy.specials
                );
            }
        }
    }
}

#[test]
fn a_call_that_does_not_fit_is_refused() {
    let bad = [
        call("book", json!({})),
        call("write", json!({})),
        call("plan", json!({"text": "a"})),
        call("plan_trip", json!({"by": "sea", "first": {"city": "Oslo"}})),
        call(
            "plan_trip",
            json!({"by": "air", "first": {"city": "Oslo", "nights": 15}}),
        ),
    ];
    for toy in Toy::all() {
        let [forced, free] = [ToolChoice::Required, ToolChoice::Auto]
            .map(|choice| toy.matcher(&toy.grammar(&constraint(choice), &options(), "")));
        assert!(
            !toy.accepts(&forced, &toy.format().write(&output("", "No.", Vec::new()))),
            "{:?}",
            toy.format()
        );
        for call in &bad {
            let text = toy.format().write(&output("", "", vec![call.clone()]));
            // Without a marker, a call to a tool that is not offered is only an answer.
            let is_call = !toy
                .decode(&toy.encode(&text), &options(), "")
                .calls
                .is_empty();
            assert!(
                !(toy.accepts(&forced, &text) || is_call && toy.accepts(&free, &text)),
                "{:?}: {text}",
                toy.format()
            );
        }
    }
}

#[test]
fn a_walk_through_a_forced_grammar_decodes_to_calls_that_fit() {
    let (mut random, options) = (StdRng::seed_from_u64(2), options());
    for toy in Toy::all() {
        let written = toy.format().write(&output("\0", "", Vec::new()));
        let in_reasoning = toy
            .format()
            .reasoning_markers()
            .next()
            .and(written.split('\0').next());
        for prompt in [""].into_iter().chain(in_reasoning) {
            let matcher =
                toy.matcher(&toy.grammar(&constraint(ToolChoice::Required), &options, prompt));
            for _ in 0..rounds() {
                let ids = toy.walk(&matcher, &mut random);
                let output = toy.decode(&ids, &options, prompt);
                assert!(
                    !output.calls.is_empty() && output.content.is_empty(),
                    "{:?}: {:?} gave {output:?}",
                    toy.format(),
                    toy.text(&ids)
                );
                assert_calls_fit(&toy, &ids, &output, &options);
            }
        }
    }
}

#[test]
fn any_offered_name_is_forced_in_a_form_that_decodes() {
    let mut random = StdRng::seed_from_u64(11);
    let names = [
        "get weather",
        "météo (v2)",
        "a.b/c:1",
        r#"it's "so" \ on"#,
        "a>b, c=[d]",
    ];
    let mut options = Options::default();
    let schema = json!({"properties": {"n": {"const": 1}}, "required": ["n"]});
    options.tools = names.map(|name| Tool::new(name, schema.clone())).into();
    let mut misread = Vec::new();
    for toy in Toy::all() {
        for name in names {
            let mut named = Constraint::default();
            named.tool_choice = ToolChoice::Named(name.to_owned());
            let ids = toy.walk(
                &toy.matcher(&toy.grammar(&named, &options, "")),
                &mut random,
            );
            let output = toy.decode(&ids, &options, "");
            if Vec::from_iter(output.calls.iter().map(|call| &call.name)) == [name] {
                assert_calls_fit(&toy, &ids, &output, &options);
            } else {
                misread.push(format!("{:?}: {:?}", toy.format(), toy.text(&ids)));
            }
        }
    }
    assert!(misread.is_empty(), "{}", misread.join("\n"));
}

#[test]
fn a_walk_with_a_free_choice_decodes_to_no_call_that_does_not_fit() {
    let (mut random, options, mut calls) = (StdRng::seed_from_u64(3), options(), 0);
    for toy in Toy::all() {
        let mut constraint = constraint(ToolChoice::Auto);
        constraint.single_call = true;
        let matcher = toy.matcher(&toy.grammar(&constraint, &options, ""));
        for _ in 0..rounds() {
            let ids = toy.walk(&matcher, &mut random);
            let output = toy.decode(&ids, &options, "");
            assert!(
                output.calls.len() <= 1,
                "{:?}: {:?}",
                toy.format(),
                toy.text(&ids)
            );
            assert_calls_fit(&toy, &ids, &output, &options);
            calls += output.calls.len();
        }
    }
    assert!(calls > 20, "only {calls} walks came to a call");
}

#[test]
fn a_walk_through_a_json_grammar_decodes_to_an_answer_that_fits() {
    let (mut random, mut options) = (StdRng::seed_from_u64(4), options());
    options.json_answer = true;
    for toy in Toy::all() {
        let matcher =
            toy.matcher(&toy.grammar(&json_answer(ToolChoice::None, trip_schema()), &options, ""));
        for _ in 0..rounds() {
            let ids = toy.walk(&matcher, &mut random);
            let output = toy.decode(&ids, &options, "");
            let answer = serde_json::from_str(&output.content).unwrap_or(Value::Null);
            assert!(
                fits(&answer, &trip_schema()),
                "{:?}: {:?} gave {output:?}",
                toy.format(),
                toy.text(&ids)
            );
        }
    }
}
