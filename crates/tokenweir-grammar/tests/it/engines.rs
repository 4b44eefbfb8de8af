//! The other engines' grammars, judged by those engines. `.ci/steps/grammars` runs these tests.

use std::io::Write;
use std::process::{Command, Stdio};

use rand::prelude::*;
use serde_json::{Value, json};
use tokenweir_core::{Format, Options};
use tokenweir_grammar::{Grammar, ToolChoice};

use crate::samples::{call, constraint, json_answer, options, output, random_calls};
use crate::schemas::{examples, loose_string_tool, loose_strings};
use crate::texts;
use crate::toy::Toy;

fn case(toy: &Toy, grammar: &Grammar, good: Vec<Vec<u32>>, bad: Vec<Vec<u32>>) -> Value {
    json!({
        "name": toy.format().name(),
        "specials": toy.specials,
        "structural_tag": grammar.structural_tag(),
        "spelled_structural_tag": grammar.spelled_structural_tag(),
        "gbnf": grammar.gbnf(),
        "good": good,
        "bad": bad,
    })
}

/// The good outputs are the writer's, and walks through the same grammar in llguidance.
fn cases() -> Vec<Value> {
    let (mut cases, mut random) = (Vec::new(), StdRng::seed_from_u64(7));
    for toy in Toy::all() {
        let written =
            |reasoning, calls| toy.encode(&toy.format().write(&output(reasoning, "", calls)));
        for choice in [ToolChoice::Required, ToolChoice::Auto] {
            let grammar = toy.grammar(&constraint(choice), &options(), "");
            let mut good: Vec<_> = ["", "Hm."]
                .map(|reasoning| written(reasoning, random_calls(&mut random)))
                .into();
            good.push(toy.walk(&toy.matcher(&grammar), &mut random));
            let bad = [
                call("write", json!({})),
                call("plan_trip", json!({"by": "sea", "first": {"city": "Oslo"}})),
            ];
            cases.push(case(
                &toy,
                &grammar,
                good,
                bad.map(|call| written("", vec![call])).into(),
            ));
        }
    }
    for name in ["qwen3_coder", "minimax_m3"] {
        let toy = Toy::new(&Format::named(name).unwrap(), false);
        let written = |values: Vec<&str>| {
            let calls = values
                .iter()
                .map(|value| vec![call("f", json!({"s": value}))]);
            let texts = calls.map(|calls| toy.format().write(&output("", "", calls)));
            texts.map(|text| toy.encode(&text)).collect()
        };
        for (schema, good, bad) in loose_strings() {
            let (constraint, options) = loose_string_tool(schema);
            let grammar = toy.grammar(&constraint, &options, "");
            cases.push(case(&toy, &grammar, written(good), written(bad)));
        }
    }
    let toy = Toy::new(&Format::plain(), false);
    for (format, good, bad) in texts::examples() {
        let grammar = toy.grammar(&texts::demanding(format), &Options::default(), "");
        let encode = |answers: &[&str]| answers.iter().map(|answer| toy.encode(answer)).collect();
        cases.push(case(&toy, &grammar, encode(good), encode(bad)));
    }
    let encode = |values: Vec<Value>| {
        values
            .iter()
            .map(|value| toy.encode(&value.to_string()))
            .collect()
    };
    for (schema, good, bad) in examples() {
        let grammar = toy.grammar(
            &json_answer(ToolChoice::None, schema),
            &Options::default(),
            "",
        );
        cases.push(case(&toy, &grammar, encode(good), encode(bad)));
    }
    cases
}

#[test]
#[ignore = "needs GRAMMAR_JUDGE, a command that reads the cases and runs them on a real engine"]
fn a_real_engine_agrees() {
    let judge = std::env::var("GRAMMAR_JUDGE").expect("GRAMMAR_JUDGE is set");
    let mut judge = Command::new("sh")
        .args(["-c", &judge])
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    let mut input = judge.stdin.take().unwrap();
    cases()
        .iter()
        .for_each(|case| writeln!(input, "{case}").unwrap());
    drop(input);
    assert!(judge.wait().unwrap().success());
}
