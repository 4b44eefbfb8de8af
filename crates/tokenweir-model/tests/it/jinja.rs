//! The template language, beside Jinja2 as transformers sets it up.

use std::collections::BTreeMap;

use serde_json::json;
use tokenweir_model::{ChatTemplate, Conversation, PromptError};

use crate::fixtures::{compile, json_lines};
use crate::requests::conversation;

#[test]
fn snippets_render_as_in_transformers() {
    let lines = json_lines("jinja.jsonl");
    let request = conversation(&json!({"chat_template_kwargs": lines[0]}));
    for case in &lines[1..] {
        let source = case["source"].as_str().unwrap();
        assert_eq!(
            compile(source).render(&request).as_deref(),
            Ok(case["expect"].as_str().unwrap()),
            "{source}"
        );
    }
}

#[test]
fn the_time_can_be_fixed() {
    let mut template = compile("{{ strftime_now('%A %-d %b %Y, %H:%M') }}");
    template.set_time(Some("2026-01-05T09:30:00".parse().unwrap()));
    assert_eq!(
        template.render(&Conversation::default()).unwrap(),
        "Monday 5 Jan 2026, 09:30"
    );
}

#[test]
fn an_exception_reaches_the_client_with_its_line() {
    let error =
        compile("\n{{ raise_exception('No user query') }}").render(&Conversation::default());
    assert_eq!(
        error,
        Err(PromptError::Template("No user query (line 2)".to_owned()))
    );
}

#[test]
fn a_syntax_error_names_its_line() {
    for source in ["a\r\n{% if %}", "\n{{ 'open", "\n{{ ('%s' % ", "\n{{ a ~"] {
        let error = ChatTemplate::new(source, &BTreeMap::new())
            .unwrap_err()
            .to_string();
        assert!(error.ends_with("(line 2)"), "{error}");
    }
}

#[test]
fn a_runaway_template_meets_a_limit() {
    let limit_of = |body: &str| {
        let source = format!(
            "{{% set big = 'x' * size %}}{{% for _ in range(size // 100) %}}{body}{{% endfor %}}"
        );
        match compile(&source).render(&conversation(
            &json!({"chat_template_kwargs": {"size": 5_000_000}}),
        )) {
            Err(PromptError::Limit { unit, .. }) => unit,
            other => panic!("{:?}", other.map(|text| text.len())),
        }
    };
    assert_eq!(limit_of("{{ big }}"), "bytes of output");
    assert_eq!(limit_of("{% if 'y' in big %}{% endif %}"), "steps");
}

#[test]
fn a_longer_request_may_take_more_steps() {
    let source = "{% set big = 'x' * 1000000 %}{% for _ in range(turns or 0) %}{% if 'y' in big %}{% endif %}{% endfor %}";
    let render = |padding: usize| {
        let variables = json!({"turns": 1000, "padding": "x".repeat(padding)});
        compile(source).render(&conversation(&json!({"chat_template_kwargs": variables})))
    };
    assert!(matches!(
        render(0),
        Err(PromptError::Limit { unit: "steps", .. })
    ));
    assert_eq!(render(20_000).unwrap(), "");
}

#[test]
fn a_template_that_never_ends_is_refused_at_load() {
    let source = "{% set big = 'x' * 5000000 %}{% for _ in range(50000) %}{% if 'y' in big %}{% endif %}{% endfor %}";
    let error = ChatTemplate::new(source, &BTreeMap::new())
        .unwrap_err()
        .to_string();
    assert!(error.contains("limit"), "{error}");
}
