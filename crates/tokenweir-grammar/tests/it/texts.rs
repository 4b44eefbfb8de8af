//! Answers that are not JSON: choices, regexes and the client's own grammars.

use rand::prelude::*;
use regex::Regex;
use tokenweir_core::{Format, Options};
use tokenweir_grammar::{Constraint, ConstraintError, ResponseFormat};

use crate::samples::output;
use crate::toy::Toy;

pub(crate) fn demanding(format: ResponseFormat) -> Constraint {
    let mut constraint = Constraint::default();
    constraint.response_format = format;
    constraint
}

fn regex(pattern: &str) -> ResponseFormat {
    ResponseFormat::Regex(pattern.into())
}

fn grammar(source: &str) -> ResponseFormat {
    ResponseFormat::Grammar(source.into())
}

/// Each with answers that fit it, and answers that do not.
pub(crate) fn examples() -> Vec<(
    ResponseFormat,
    &'static [&'static str],
    &'static [&'static str],
)> {
    let choices = ["yes", "yes, \"but\"", " né.*"].map(String::from);
    let gbnf = r#"
        # A list.
        root ::= "[" ws ( item
                 ("," ws item){0,2} )? "]"   # At most three.
        item ::= [a-c\x41-]+ | "\"" [^"\n] . "\u00e9"
        ws   ::= [ \t]?
    "#;
    let lark = "
        // A sum.
        ?start: sum [\"!\"]
        ?sum: sum '+' NUMBER
            | NUMBER
        NUMBER: /\\d+(\\/\\d)?/
    ";
    let loops = "root ::= (a b)* \".\"\na ::= \"x\"?\nb ::= (a | \"y\")*";
    vec![
        (
            ResponseFormat::Choice(choices.into()),
            &["yes", "yes, \"but\"", " né.*"],
            &["", "yes,", " yes", "yes\n", " néx"],
        ),
        (
            regex(r"\d{2}-(ab|c)+"),
            &["12-ab", "00-cabc"],
            &["12-", "x12-ab", "12-abx", "\n12-c", "١٢-c"],
        ),
        (regex(r"^a$|^b+$"), &["a", "bb"], &["ab", ""]),
        (regex(r"(\w*\s*)*\."), &[".", "a b  c."], &["a", "-."]),
        (
            grammar(gbnf),
            &["[]", "[ a-A,b, \"xyé]"],
            &["[d]", "[a,a,a,a]", "[\"\"yé]", " []"],
        ),
        (grammar(lark), &["1", "1+22/3+4!"], &["1+", "+1", "1!!"]),
        (
            grammar("root ::= \"(\" root \")\" root | \"\""),
            &["", "(()())()"],
            &["(", "())"],
        ),
        (grammar(loops), &[".", "xyyxx."], &["xz.", "x"]),
    ]
}

#[test]
fn a_pattern_allows_its_answers_and_no_others() {
    let toy = Toy::new(&Format::plain(), false);
    for (format, good, bad) in examples() {
        let matcher =
            toy.matcher(&toy.grammar(&demanding(format.clone()), &Options::default(), ""));
        for answer in good.iter().chain(bad) {
            assert_eq!(
                toy.accepts(&matcher, answer),
                good.contains(answer),
                "{format:?} {answer:?}"
            );
        }
    }
}

#[test]
fn in_every_format_the_content_is_exactly_a_match_and_may_follow_reasoning() {
    let (options, mut random) = (Options::default(), StdRng::seed_from_u64(3));
    let whole = Regex::new("^ ?[x-z]{1,3} ?$").unwrap();
    let formats = [
        regex(" ?[x-z]{1,3} ?"),
        grammar(r#"root ::= " "? [x-z]{1,3} " "?"#),
    ];
    for (toy, format) in Toy::all().zip(formats.iter().cycle().flat_map(|format| [format; 2])) {
        let matcher = toy.matcher(&toy.grammar(&demanding(format.clone()), &options, ""));
        let written = toy.format().write(&output("Hm.", "xy", Vec::new()));
        let up_to_answer = &written[..written.find("xy").unwrap() + 2];
        assert!(
            toy.accepts(&matcher, up_to_answer),
            "{:?} {written:?}",
            toy.format()
        );
        for _ in 0..6 {
            let ids = toy.walk(&matcher, &mut random);
            let content = toy.decode(&ids, &options, "").content;
            assert!(
                whole.is_match(&content),
                "{:?} {content:?} of {:?}",
                toy.format(),
                toy.text(&ids)
            );
        }
    }
}

#[test]
fn a_pattern_that_cannot_be_enforced_is_refused_with_its_cause() {
    let toy = Toy::new(&Format::plain(), false);
    let many_rules: String = (0..1001).map(|n| format!("r{n} ::= \"a\"\n")).collect();
    for (format, cause) in [
        (regex("(a"), "not a valid regex"),
        (regex("a(?=b)"), "look-around"),
        (regex("a{200000}"), "counted repetitions"),
        (regex(&"a".repeat(20_000)), "bytes in a regex"),
        (grammar("root ::= a"), "`a` is not defined"),
        (grammar("a ::= \"x\""), "`root` is not defined"),
        (grammar("root ::= \"a\"\nroot ::= \"b\""), "defined twice"),
        (
            grammar("root ::= \"a\"\n\nb ::= (\"x\""),
            "line 3: expected `)`",
        ),
        (grammar("root ::= \"a"), "not closed"),
        (grammar("root ::= [\\d]"), "not an escape"),
        (grammar("start: \"a\"\n%ignore \" \""), "got `%ignore"),
        (
            grammar("root ::= a \"x\" | \"y\"\na ::= root"),
            "left-recursive",
        ),
        (
            grammar(&format!("root ::= {}", "(".repeat(99))),
            "nested groups",
        ),
        (grammar(&many_rules), "1000 rules"),
        (grammar("root ::= \"a\" root"), "no text fits"),
        (ResponseFormat::Choice(Vec::new()), "no text fits"),
    ] {
        let steering = toy
            .grammars
            .steer(&demanding(format), &Options::default(), "");
        let error = steering.unwrap_err();
        assert!(
            matches!(error, ConstraintError::BadPattern { .. }),
            "{error}"
        );
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn a_pattern_that_the_content_could_not_match_is_refused_where_there_is_reasoning() {
    let (reasoning, plain) = (Toy::named("qwen3"), Toy::new(&Format::plain(), false));
    for (format, cause) in [
        (regex(r"\n  x\n"), Some("line break")),
        (regex(r"\n+x"), Some("line break")),
        (
            ResponseFormat::Choice(vec!["a".into(), "\nb".into()]),
            Some("line break"),
        ),
        (
            regex(r"<think>[a-z]*</think><answer>\d</answer>"),
            Some("`<think>`"),
        ),
        (
            grammar(r#"root ::= [a-z]* "</think>" [0-9]"#),
            Some("`</think>`"),
        ),
        (regex(r"(<think>[a-z]*</think>)?<answer>\d</answer>"), None),
        (regex(r"\s*x\ny"), None),
    ] {
        let constraint = demanding(format);
        let problem = |toy: &Toy| {
            let steering = toy.grammars.steer(&constraint, &Options::default(), "");
            steering.err().map(|error| error.to_string())
        };
        assert_eq!(problem(&plain), None);
        match (problem(&reasoning), cause) {
            (Some(problem), Some(cause)) => assert!(problem.contains(cause), "{problem}"),
            (problem, _) => assert_eq!(problem.as_deref(), cause, "{constraint:?}"),
        }
    }
}
