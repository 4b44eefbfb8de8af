//! What each tool choice allows, where the grammar takes over, and what is reused.

use serde_json::json;
use tokenweir_core::{Format, Options, Tool};
use tokenweir_grammar::{Constraint, ConstraintError, Steering, ToolChoice};

use crate::samples::{call, constraint, json_answer, options, output};
use crate::toy::Toy;

const PLAN: &str = "<tool_call>\n{\"name\": \"plan\", \"arguments\": {}}\n</tool_call>";
const WRITE: &str =
    "<tool_call>\n{\"name\": \"write\", \"arguments\": {\"text\": \"a\"}}\n</tool_call>";

fn verdicts<const N: usize>(
    toy: &Toy,
    constraint: &Constraint,
    prompt: &str,
    texts: [&str; N],
) -> [bool; N] {
    let matcher = toy.matcher(&toy.grammar(constraint, &options(), prompt));
    texts.map(|text| toy.accepts(&matcher, text))
}

#[test]
fn a_plain_request_has_no_grammar() {
    let steering = Toy::named("qwen3")
        .grammars
        .steer(&Constraint::default(), &options(), "");
    assert!(matches!(steering, Ok(Steering::Free)));
}

#[test]
fn each_choice_allows_its_own_calls() {
    let (toy, both) = (Toy::named("qwen3"), format!("{PLAN}\n{PLAN}"));
    let allowed = |required| ToolChoice::Allowed {
        tools: vec!["plan".to_owned()],
        required,
    };
    let texts = ["Hello.", PLAN, WRITE, &both];
    assert_eq!(
        verdicts(&toy, &constraint(ToolChoice::Required), "", texts),
        [false, true, true, true]
    );
    assert_eq!(
        verdicts(
            &toy,
            &constraint(ToolChoice::Named("plan".to_owned())),
            "",
            texts
        ),
        [false, true, false, false]
    );
    assert_eq!(
        verdicts(&toy, &constraint(allowed(true)), "", texts),
        [false, true, false, true]
    );
    assert_eq!(
        verdicts(&toy, &constraint(allowed(false)), "", texts),
        [true, true, false, true]
    );
    let mut single = Constraint::default();
    single.single_call = true;
    assert_eq!(
        verdicts(&toy, &single, "", texts),
        [true, true, true, false]
    );
}

#[test]
fn none_bans_the_opener_if_that_is_enough() {
    let none = constraint(ToolChoice::None);
    let toy = Toy::named("qwen3");
    assert!(
        matches!(toy.grammars.steer(&none, &options(), ""), Ok(Steering::Ban(ids)) if ids == toy.encode("<tool_call>"))
    );
    for toy in Toy::all().filter(|toy| {
        !matches!(
            toy.grammars.steer(&none, &options(), ""),
            Ok(Steering::Ban(_))
        )
    }) {
        let outputs = [
            output("Hm.", "Hello.", Vec::new()),
            output("", "", vec![call("plan", json!({}))]),
        ];
        let [answer, call] = outputs.map(|output| toy.format().write(&output));
        assert_eq!(
            verdicts(&toy, &none, "", [&answer, &call]),
            [true, false],
            "{:?}",
            toy.format()
        );
    }
}

#[test]
fn a_marker_is_forced_as_its_token() {
    let toy = Toy::named("qwen3");
    let mut matcher = toy.matcher(&toy.grammar(&constraint(ToolChoice::Required), &options(), ""));
    let mask = matcher.compute_mask().unwrap();
    assert_eq!(
        toy.text(&mask.iter().collect::<Vec<_>>()),
        "\n <think><tool_call>"
    );
}

#[test]
fn the_prompt_says_where_the_grammar_takes_over() {
    let (toy, required) = (Toy::named("qwen3"), constraint(ToolChoice::Required));
    let texts = [
        format!("<think>Hm.</think>{PLAN}"),
        format!("Hm.\n</think>\n\n{PLAN}"),
        PLAN.to_owned(),
    ];
    let after = |prompt| {
        verdicts(
            &toy,
            &required,
            prompt,
            texts.each_ref().map(String::as_str),
        )
    };
    assert_eq!(after("<|im_start|>assistant\n"), [true, false, true]);
    assert_eq!(
        after("<|im_start|>assistant\n<think>\n")[1..],
        [true, false]
    );
    assert_eq!(
        after("<|im_start|>assistant\n<think>\n\n</think>\n\n"),
        [false, false, true]
    );

    let toy = Toy::named("kimi_k3");
    let call = toy
        .format()
        .write(&output("", "", vec![call("plan", json!({}))]));
    let closed = format!("<|close|>response<|sep|>{call}");
    assert_eq!(
        verdicts(&toy, &required, "<|open|>response<|sep|>", [&closed, &call]),
        [true, false]
    );

    let (toy, json) = (
        Toy::named("harmony"),
        json_answer(ToolChoice::None, json!({"type": "object"})),
    );
    let texts = [
        "Hm.<|end|><|start|>assistant<|channel|>final<|message|>{}",
        "{}",
    ];
    assert_eq!(
        verdicts(
            &toy,
            &json,
            "<|start|>assistant<|channel|>analysis<|message|>",
            texts
        ),
        [true, false]
    );
    assert_eq!(
        verdicts(
            &toy,
            &json,
            "<|start|>assistant<|channel|>final<|message|>",
            texts
        ),
        [false, true]
    );
}

#[test]
fn a_checkpoints_suffix_is_taken_from_its_vocabulary() {
    let source = format!(
        "{}\n# <think:x> <tool_calls:x>",
        Format::named("hy_v4").unwrap().source()
    );
    let toy = Toy::new(&Format::parse(&source).unwrap(), true);
    let texts = [
        "<tool_calls:x><tool_call:x>plan</tool_call:x></tool_calls:x>",
        "<tool_calls><tool_call>plan</tool_call></tool_calls>",
    ];
    assert_eq!(
        verdicts(&toy, &constraint(ToolChoice::Required), "", texts),
        [true, false]
    );
}

#[test]
fn whitespace_runs_out() {
    let (toy, spaces) = (Toy::named("qwen3"), "\n".repeat(5));
    let texts = [
        format!("{spaces}{PLAN}"),
        format!("{PLAN}{spaces}"),
        PLAN.replace("{}", "{\n\n}"),
    ];
    assert_eq!(
        verdicts(
            &toy,
            &constraint(ToolChoice::Required),
            "",
            texts.each_ref().map(String::as_str)
        ),
        [false; 3]
    );
}

#[test]
fn what_cannot_be_forced_is_an_error() {
    let error = |toy: Toy, constraint, options: &Options| {
        toy.grammars.steer(&constraint, options, "").unwrap_err()
    };
    let (required, mut continued) = (constraint(ToolChoice::Required), options());
    continued.continues_answer = true;
    assert_eq!(
        error(
            Toy::new(&Format::plain(), true),
            required.clone(),
            &options()
        ),
        ConstraintError::NoWayToCall
    );
    let only_bare = Format::parse(
        "name = 'bare'\n[[calls]]\ncall = '{\"name\": \"{name}\", \"arguments\": {arguments}}'",
    )
    .unwrap();
    assert_eq!(
        error(Toy::new(&only_bare, true), required, &continued),
        ConstraintError::NoWayToCall
    );
    assert_eq!(
        error(
            Toy::named("qwen3"),
            json_answer(ToolChoice::Auto, json!({})),
            &continued
        ),
        ConstraintError::ContinuedJson
    );
}

#[test]
fn a_grammar_is_reused_until_others_crowd_it_out() {
    let toy = Toy::named("qwen3");
    let get = |word: String| {
        toy.grammar(
            &json_answer(ToolChoice::None, json!({"const": word})),
            &options(),
            "",
        )
    };
    let first = get("a".to_owned());
    assert!(std::ptr::eq(first.gbnf(), get("a".to_owned()).gbnf()));
    assert_ne!(first.gbnf(), get("b".to_owned()).gbnf());
    let large = |more: usize| get("a".repeat(200_000 + more));
    let crowd: Vec<_> = (0..20).map(large).collect();
    assert!(
        crowd
            .iter()
            .zip(0..)
            .any(|(kept, more)| !std::ptr::eq(kept.gbnf(), large(more).gbnf()))
    );
}

#[test]
fn a_grammar_is_reused_only_for_its_owner() {
    let (toy, forced) = (Toy::named("qwen3"), constraint(ToolChoice::Required));
    let [first, again, other] = ["ada", "ada", "eve"].map(|owner| {
        let Ok(Steering::Grammar(grammar)) = toy.grammars.steer_for(owner, &forced, &options(), "")
        else {
            panic!()
        };
        grammar
    });
    assert_eq!(
        [&again, &other].map(|grammar| std::ptr::eq(first.gbnf(), grammar.gbnf())),
        [true, false]
    );
}

#[test]
fn another_engine_can_take_over_until_the_constrained_part() {
    let mut taken_over = 0;
    for toy in Toy::all() {
        for (choice, content) in [(ToolChoice::Required, ""), (ToolChoice::Auto, "Yes.")] {
            let grammar = toy.grammar(&constraint(choice), &options(), "");
            let calls = vec![call("write", json!({"text": "Z"}))];
            let has_bare_calls = toy
                .format()
                .write(&output("", "", calls.clone()))
                .starts_with(['{', '[']);
            let text = toy.format().write(&output(
                "Hm.",
                if has_bare_calls { "" } else { content },
                calls,
            ));
            for (at, _) in text.match_indices("m.").chain(text.match_indices("es.")) {
                let rest = grammar
                    .after(&text[..at])
                    .unwrap_or_else(|| panic!("{:?}: {:?}", toy.format(), &text[..at]));
                assert!(
                    toy.accepts(&toy.matcher(&rest), &text[at..]),
                    "{:?}: {:?}",
                    toy.format(),
                    &text[at..]
                );
                taken_over += 1;
            }
            assert!(
                grammar.after(&text[..text.rfind('Z').unwrap()]).is_none(),
                "{:?}",
                toy.format()
            );
        }
    }
    assert!(taken_over > 100);
    let toy = Toy::named("qwen3");
    let json = toy.grammar(&json_answer(ToolChoice::None, json!({})), &options(), "");
    assert!(
        ["<think>Hm.</thi", "<think>Hm.</think>{", "12"]
            .iter()
            .all(|output| json.after(output).is_none())
    );
}

#[test]
fn strict_holds_whatever_a_calls_marker_looks_like() {
    let calls = [
        "[CALL {name}]{arguments}[/CALL]",
        "@@call {name}@@{arguments}@@end@@",
        "⟦{name}⟧{arguments}⟦end|⟧",
        r#"«go»{"tool": "{name}", "input": {arguments}}«/go»"#,
        "Action: {name}\nInput: {arguments}",
    ];
    for pattern in calls {
        let source = format!("name = 'mine'\n[[calls]]\ncall = {}", json!(pattern));
        let toy = Toy::new(&Format::parse(&source).unwrap(), false);
        let [good, bad] = [json!({"text": "a"}), json!({"text": 1})].map(|arguments| {
            let calls = vec![call("write", arguments)];
            toy.format().write(&output("", "", calls))
        });
        assert_eq!(toy.decode(&toy.encode(&bad), &options(), "").calls.len(), 1);
        assert_eq!(
            verdicts(
                &toy,
                &constraint(ToolChoice::Auto),
                "",
                ["Hello.", &good, &bad]
            ),
            [true, true, false],
            "{pattern}"
        );
    }
}

#[test]
fn enforced_calls_fit_and_leave_the_text_free() {
    let mut enforced = Constraint::default();
    enforced.enforce_calls = true;
    for toy in Toy::all() {
        let written = |content, calls| toy.format().write(&output("Hm.", content, calls));
        let trip = |code| json!({"by": "air", "first": {"city": "Oslo"}, "code": code});
        let texts = [
            written("Hello.", Vec::new()),
            written("", vec![call("plan_trip", trip("NO-1"))]),
            written("", vec![call("plan_trip", trip("Norway"))]),
            written("", vec![call("write", json!({}))]),
        ];
        assert_eq!(
            verdicts(&toy, &enforced, "", texts.each_ref().map(String::as_str)),
            [true, true, false, false],
            "{:?}",
            toy.format()
        );
    }
}

#[test]
fn enforcing_calls_refuses_no_schema() {
    let (toy, mut enforced) = (Toy::named("qwen3_coder"), Constraint::default());
    enforced.enforce_calls = true;
    let either = json!({"anyOf": [{"required": ["a"]}, {"required": ["b"]}]});
    for schema in [
        json!({"properties": {"a": {"type": "array", "uniqueItems": true}}}),
        json!({"properties": {"a": false}, "required": ["a"]}),
        json!({"patternProperties": {"^a": {}}, "additionalProperties": false}),
        json!({"type": "string"}),
        json!({"allOf": vec![either; 40]}),
    ] {
        let mut options = options();
        options.tools = [&options.tools[..], &[Tool::new("odd", schema.clone())]]
            .concat()
            .into();
        let matcher = toy.matcher(&toy.grammar(&enforced, &options, ""));
        let written = |name| {
            toy.format()
                .write(&output("", "", vec![call(name, json!({"a": [1]}))]))
        };
        let unclosed = written("odd").replace("</parameter>", "");
        assert_eq!(
            [written("odd"), unclosed, written("write")].map(|text| toy.accepts(&matcher, &text)),
            [true, false, false],
            "{schema}"
        );
    }
}
