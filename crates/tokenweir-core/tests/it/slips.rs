//! Law L8 and rule R9 on every built-in format: slips are mended or flagged, and what is no slip is left alone.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Value, json};
use tokenweir_core::spec::Hole;
use tokenweir_core::{Call, Finish, Format, Options, Output, Tool};

use crate::laws::{for_every_format, meaning, setting};
use crate::pieces::fragments;
use crate::slip::{SlipOutcome, WRITE_BARE_CALLS, try_a_slip};
use crate::trace::{decode, with_tools};

#[test]
fn one_slip_never_makes_a_wrong_call() {
    let mut state = setting("TOKENWEIR_TEST_SEED", 0);
    let mut pick = |bound: usize| {
        state = state
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1_442_695_040_888_963_407);
        (state >> 33) as usize % bound
    };
    let slips = 4 * setting("PROPTEST_CASES", 24);
    let mut wrong = Vec::new();
    for format in Format::all()
        .iter()
        .filter(|format| !WRITE_BARE_CALLS.contains(&format.name()))
    {
        let mut counts = BTreeMap::new();
        for _ in 0..slips {
            let (outcome, account) = try_a_slip(format, &mut pick);
            *counts.entry(outcome).or_insert(0) += 1;
            wrong.extend((outcome == SlipOutcome::Wrong).then_some(account));
        }
        // To flag every call would be safe too.
        if counts[&SlipOutcome::Mended] < slips * 2 / 5 {
            wrong.push(format!("{format:?} mends too few: {counts:?}"));
        }
    }
    assert!(wrong.is_empty(), "L8:\n{}", wrong.join("\n"));
}

/// Code, markup, and the format's own markers, but for those that end a value wherever they stand (R5).
fn awkward_value(format: &Format) -> impl Strategy<Value = String> + use<> {
    let (spec, calls) = (format.spec(), &format.spec().calls[0]);
    let closers = [
        (&calls.call, Hole::Arguments),
        (&calls.wrapper, Hole::Call),
        (&calls.section, Hole::Calls),
    ];
    let mut enders =
        Vec::from_iter(closers.map(|(patterns, hole)| hole.split(patterns.or("")).1.trim()));
    enders.retain(|closer| !closer.is_empty());
    enders.extend(
        spec.messages
            .iter()
            .flat_map(|messages| &messages.end)
            .map(String::as_str),
    );
    if calls.argument.is_empty() || enders.len() > 1 && spec.messages.is_none() {
        enders.clear();
    }
    enders.push(Hole::Text.split(calls.quote.or("\0{text}\0")).1);
    let mut markers = fragments(format);
    markers.retain(|marker| !enders.iter().any(|ender| marker.contains(ender)));

    let code = select(
        &[
            "if a < b { c[0] }",
            "<p>x</p>",
            "</params>",
            "<path>x</path>",
            "x <",
            "f(\"a\", b=1)",
            "{\"path\": 1}",
            "a/b",
            "</",
            ">",
            "}}",
            "\n",
        ][..],
    );
    let piece = prop_oneof![code.clone().prop_map(str::to_owned), select(markers)];
    let middle = prop::collection::vec((piece, select(&[" or ", "\nor\n", "_"][..])), 0..4);
    (code.clone(), middle, code).prop_map(|(start, middle, end)| {
        let middle = String::from_iter(middle.into_iter().map(|(piece, joint)| piece + joint));
        format!("{start} so {middle}so {end}")
    })
}

#[test]
fn a_value_that_only_holds_code_or_markers_has_no_slip() {
    for_every_format(
        |format| (awkward_value(format), awkward_value(format)),
        |format, (path, text)| {
            let mut output = Output::default();
            output.calls.push(Call::new(
                "save",
                json!({"path": path, "text": text}).to_string(),
            ));
            let written = format.write(&output);
            let trace = decode(format, &with_tools(), "", &written, Finish::Stop);
            assert_eq!(meaning(&trace.output), meaning(&output), "{written}");
            assert_eq!(trace.mends, [], "{written}");
        },
    );
}

#[test]
fn an_offered_name_is_always_read() {
    let names = [
        "get weather",
        "get",
        "a>b",
        "f(x)",
        "it's \"it\"",
        "天気 1",
        "[x]",
        "a:1",
        "x=y, z",
    ];
    let mut options = Options::default();
    options.tools = names
        .iter()
        .map(|name| Tool::new(*name, Value::Null))
        .collect();
    for (format, name) in Format::all()
        .iter()
        .flat_map(|format| names.map(|name| (format, name)))
    {
        let mut output = Output::default();
        output.calls = vec![Call::new(name, r#"{"a":1}"#), Call::new(name, "{}")];
        let text = format.write(&output);
        let trace = decode(format, &options, "", &text, Finish::Stop);
        assert_eq!(
            meaning(&trace.output),
            meaning(&output),
            "{format:?}: {text}"
        );
    }
}
