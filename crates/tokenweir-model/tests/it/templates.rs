//! How a conversation is handed to templates of different habits.

use serde_json::{Value, json};
use tokenweir_core::Format;
use tokenweir_model::PromptError;

use crate::fixtures::{compile, template_source};
use crate::requests::{calls, conversation, result, say};

fn render(name: &str, request: Value) -> Result<String, PromptError> {
    compile(&template_source(name)).render(&conversation(&request))
}

#[test]
fn leading_instructions_merge_and_later_ones_stay_in_place() {
    let request = json!({"messages": [say("system", "A"), say("developer", "B"), say("user", "C"), say("developer", "D")]});
    let lenient = "<|open|>system A\n\nB<|close|><|open|>user C<|close|><|open|>system D<|close|><|open|>assistant ";
    assert_eq!(render("lenient", request.clone()).unwrap(), lenient);
    assert_eq!(
        render("strict", request.clone()).unwrap(),
        "[user]A\n\nB\n\nC\n\nD[assistant]"
    );
    assert_eq!(
        render("hoisting", request).unwrap(),
        "A\n\nBeffort=medium(user)C(user)D(assistant)"
    );
}

#[test]
fn calls_that_are_refused_together_become_turns_with_their_own_results() {
    let both = calls(&[["x", "f", r#"{"a":1}"#], ["y", "f", ""]]);
    let request =
        json!({"messages": [say("user", "Go"), both, result("y", "Y"), result("x", "X")]});
    let expected = "[user]Go[assistant]#000000000 f{\"a\":1}[tool]X#000000000\
                    [assistant]#000000001 f{}[tool]Y#000000001[assistant]";
    assert_eq!(render("strict", request).unwrap(), expected);
}

#[test]
fn a_result_never_passes_for_that_of_another_tool() {
    let both = calls(&[["x", "f", "{}"], ["y", "g", "{}"]]);
    let prompt = render(
        "hoisting",
        json!({"messages": [both, result("x", "X"), result("y", "Y")]}),
    )
    .unwrap();
    let expected = r#"(assistant)Hm.{"name": "f", "arguments": {}}(tool)X(assistant){"name": "g", "arguments": {}}(tool)Y"#;
    assert!(prompt.contains(expected), "{prompt}");
}

#[test]
fn foreign_call_ids_take_the_shape_of_the_format() {
    let mut template = compile(
        "{% for m in messages %}{{ m.tool_calls | map(attribute='id') | join }}{{ m.tool_call_id }} {% endfor %}",
    );
    template.set_format(&Format::named("kimi_k2").unwrap());
    let messages = [
        calls(&[["x", "f", "{}"]]),
        result("x", "1"),
        calls(&[["x", "g", "{}"]]),
        result("x", "2"),
    ];
    let prompt = template
        .render(&conversation(&json!({"messages": messages})))
        .unwrap();
    assert_eq!(
        prompt,
        "functions.f:0 functions.f:0 functions.g:1 functions.g:1 "
    );
}

#[test]
fn cut_off_arguments_are_shown_as_written() {
    let request = json!({"messages": [say("user", "Go"), calls(&[["x", "f", r#"{"a": "b"#]]), result("x", "X")]});
    assert!(
        render("strict", request.clone())
            .unwrap()
            .contains(r#"f{"a": "b[tool]"#)
    );
    assert!(
        render("lenient", request)
            .unwrap()
            .contains(r#"<INVALID_JSON>{"a": "b</INVALID_JSON>"#)
    );
}

#[test]
fn each_prompt_of_a_tool_loop_begins_with_the_one_before() {
    for name in ["lenient", "strict", "hoisting"] {
        let (mut messages, mut previous) = (
            vec![say("system", "Rules"), say("user", "Go")],
            String::new(),
        );
        for turn in 0..5 {
            let prompt = render(name, json!({"messages": messages})).unwrap();
            assert!(prompt.starts_with(&previous), "{name}: {prompt}");
            let (a, b) = (format!("a{turn}"), format!("b{turn}"));
            messages.extend([
                calls(&[[&a, "f", "{}"], [&b, "g", "{}"]]),
                result(&a, "A"),
                result(&b, "B"),
            ]);
            messages.push(say("system", "Reminder"));
            previous = prompt;
        }
    }
}

#[test]
fn the_last_message_can_be_continued() {
    let request = |role| json!({"messages": [say("user", "Go"), say(role, "1, ")], "continue_final_message": true});
    assert!(
        render("lenient", request("assistant"))
            .unwrap()
            .ends_with("<|open|>assistant 1, ")
    );
    assert!(
        render("strict", request("assistant"))
            .unwrap()
            .ends_with("[assistant]1,")
    );
    assert_eq!(
        render("lenient", request("user")),
        Err(PromptError::CannotContinue)
    );
}

#[test]
fn thinking_and_effort_reach_the_variables_that_the_template_has() {
    let switch =
        "{% set enable_thinking = enable_thinking | default('unset') %}{{ enable_thinking }}";
    let budget = "{{ 'off' if thinking_budget == 0 else 'on' }}";
    let printed = "{{ reasoning_effort }}";
    let listed = "{% set e = reasoning_effort | default('no_think') %}\
                  {{ e if e in ['no_think', 'low', 'high'] else raise_exception('Unknown') }}";
    let cases = [
        (switch, json!({}), "unset"),
        (switch, json!({"thinking": false}), "False"),
        (switch, json!({"reasoning_effort": "none"}), "False"),
        (switch, json!({"reasoning_effort": "low"}), "True"),
        (
            switch,
            json!({"thinking": false, "chat_template_kwargs": {"enable_thinking": true}}),
            "True",
        ),
        (budget, json!({"thinking": false}), "off"),
        (printed, json!({"reasoning_effort": "max"}), "high"),
        (printed, json!({"thinking": false}), "low"),
        (listed, json!({"reasoning_effort": "minimal"}), "low"),
        (listed, json!({"reasoning_effort": "none"}), "no_think"),
        (listed, json!({"thinking": true}), "high"),
    ];
    for (source, request, expected) in cases {
        assert_eq!(
            compile(source).render(&conversation(&request)).unwrap(),
            expected,
            "{source} {request}"
        );
    }
}

#[test]
fn variables_cannot_replace_the_messages() {
    let request =
        json!({"messages": [say("user", "Real")], "chat_template_kwargs": {"messages": []}});
    assert_eq!(render("strict", request).unwrap(), "[user]Real[assistant]");
}

#[test]
fn an_empty_template_is_refused() {
    let error = tokenweir_model::ChatTemplate::new(" \n", &Default::default())
        .map(drop)
        .unwrap_err();
    assert_eq!(
        error.to_string(),
        "the chat template is not valid: it is empty"
    );
}
