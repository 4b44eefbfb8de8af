//! Outputs made to cause rescanning. The decoder counts its steps, so no clock is needed to bound them.

use tokenweir_core::{Finish, FinishReason, Options, Status};

use crate::trace::{Chunks, decode, format, run, with_tools};

#[test]
#[cfg(debug_assertions)]
fn endless_repeats_are_read_in_linear_time() {
    /// Longer than the decoder ever looks ahead.
    const STRETCH: usize = 3_000;
    const MOST_STEPS_FOR_A_BYTE: usize = 1_500;
    let long_number = format!(
        "<function=trip.book-2><parameter=seats>{}",
        "1".repeat(2_000)
    );
    let outputs = [
        ("qwen3", "", "<tool_cal"),
        ("qwen3", "<think>", "<tool_call>"),
        ("qwen3", "<think>", "<tool_call>{'a':'<tool_call>{\"a\":\""),
        ("qwen3", "<think>", "<tool_call>["),
        ("qwen3", "", "`"),
        ("qwen3", "```", "<tool_call>"),
        ("qwen3", "a", "\n"),
        ("qwen3", "</think>", " <|im_end|>"),
        ("qwen3", "", "["),
        (
            "qwen3",
            "{\"name\": \"save\", \"arguments\": {\"text\": \"",
            "a",
        ),
        (
            "hermes",
            "<tool_call>{\"name\": \"save\", \"arguments\": {\"n\":",
            " ",
        ),
        (
            "hermes",
            "<tool_call>{\"name\": \"save\", \"arguments\": {\"n\": 1",
            "1",
        ),
        (
            "qwen3_coder",
            "<function=save><parameter=text>",
            "</parameter>\n<parameter",
        ),
        (
            "qwen3_coder",
            "<function=save>",
            "<parameter=k>1</parameter>",
        ),
        (
            "qwen3_coder",
            "<function=trip.book-2><parameter=seats>",
            "1",
        ),
        (
            "qwen3_coder",
            "<function=trip.book-2><parameter=stops>",
            " ",
        ),
        ("qwen3_coder", &long_number, " "),
        ("harmony", "", "<|channel|>"),
        ("harmony", "", "<|start|>"),
        ("pythonic", "[", "ping(),"),
        (
            "lfm2",
            &format!("<|tool_call_start|>[save(text={}'", "(".repeat(40)),
            "aaaaaaaa",
        ),
        ("gemma4", "<|tool_call>call:save{a:", "b"),
        // These look for slips over and over.
        ("qwen3", "", "<tool_cal>"),
        ("qwen3", "<think>", "</thinker "),
        (
            "hermes",
            "",
            "<tool_call>{\"name: \"save\", \"arguments\": {\"path\": ",
        ),
        (
            "hermes",
            "<tool_call>{\"name\": \"save\", \"arguments\": {",
            "\"a:\": 1, ",
        ),
        (
            "hermes",
            "",
            "<tool_call>x</tool_call>{\"name\": \"save\", \"arguments\": {\"a\": \"",
        ),
        ("jamba", "<tool_calls>[{\"name\": \"ping\"},", "{\"a\": 1},"),
        (
            "hy_v4",
            "",
            "<tool_call>x</tool_call>save<arg_key>text</arg_key><arg_value>",
        ),
        (
            "glm47",
            "<tool_call>save<arg_key>text</arg_key><arg_value>",
            "</arg_value>path</arg_k",
        ),
        (
            "glm47",
            "<tool_call>save<arg_key>text</arg_key><arg_value>",
            "</tool_call>x</arg_value></arg_value>x",
        ),
        (
            "qwen3_coder",
            "<function=save><parameter=text>",
            "<parameter=text>",
        ),
        (
            "qwen3_coder",
            "<function=save><parameter=text>",
            "\n</paramter>",
        ),
        ("harmony", "", "<|start|>save{<|end|>"),
        ("gemma4", "<|tool_call>call:save{", "text:a,"),
    ];
    for (name, start, repeated) in outputs {
        let steps = |bytes: usize| {
            let mut chunks = vec![repeated; bytes / repeated.len()];
            chunks.insert(0, start);
            tokenweir_core::work::take();
            run(
                &format(name),
                &with_tools(),
                "",
                Chunks::Text(&chunks),
                Finish::Length,
            );
            tokenweir_core::work::take()
        };
        // With linear work, each further stretch costs what the one before it did.
        let [one, two, three] = [1, 2, 3].map(|stretches| steps(stretches * STRETCH));
        let (second, third) = (two - one, three - two);
        let what = format!("{name}: {start:.80} and {repeated:?} took {one}, {two}, {three} steps");
        assert!(third <= second + second / 10, "{what}");
        assert!(third <= STRETCH * MOST_STEPS_FOR_A_BYTE, "{what}");
    }
}

#[test]
fn a_tools_name_is_never_read_as_a_pattern() {
    let name = "{id}".repeat(50);
    let id = format("kimi_k2").history_call_id(&format!("functions.{}", "a".repeat(200)), &name, 0);
    assert_eq!(id, format!("functions.{name}:0"));
}

#[test]
fn a_name_may_be_as_long_as_the_limit() {
    for (length, calls) in [(256, 1), (257, 0)] {
        let text = format!(
            "<tool_call>{{\"name\": \"{}\", \"arguments\": {{}}}}</tool_call>",
            "a".repeat(length)
        );
        assert_eq!(
            decode(&format("hermes"), &with_tools(), "", &text, Finish::Stop)
                .output
                .calls
                .len(),
            calls
        );
    }
}

#[test]
fn arguments_nested_too_deeply_are_malformed() {
    for (name, start) in [
        (
            "hermes",
            "<tool_call>{\"name\": \"save\", \"arguments\": {\"a\": ",
        ),
        ("lfm2", "<|tool_call_start|>[save(a="),
    ] {
        let (trace, _) = run(
            &format(name),
            &with_tools(),
            "",
            Chunks::Text(&[start, &"[".repeat(5000)]),
            Finish::Stop,
        );
        assert_eq!(trace.output.calls[0].status, Status::Malformed);
    }
}

#[test]
fn an_output_that_stays_undecided_is_cut_off_at_the_limit() {
    let (trace, accounts) = run(
        &format("qwen3"),
        &Options::default(),
        "",
        Chunks::Text(&vec![&*" ".repeat(1 << 20); 20]),
        Finish::Stop,
    );
    assert_eq!(
        (accounts.most_held, trace.output.content.len()),
        (16 << 20, 16 << 20)
    );
    assert_eq!(trace.outcome.reason, FinishReason::Length);
}
