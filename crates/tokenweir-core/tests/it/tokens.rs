//! What holds only where ids are given: special tokens, logprobs and usage.

use tokenweir_core::{DropReason, Finish, FinishReason, Options, Status, TokenKind};

use crate::trace::{Accounts, Chunks, Trace, format, run, with_tools};

/// Decodes tokens, of which those marked `!` are special and those marked `$` end the turn.
fn decode_with(name: &str, options: &Options, tokens: &[&str]) -> (Trace, Accounts) {
    let tokens: Vec<_> = tokens
        .iter()
        .map(|token| match token.as_bytes() {
            [b'!', rest @ ..] => (rest, TokenKind::Special),
            [b'$', rest @ ..] => (rest, TokenKind::End),
            ordinary => (ordinary, TokenKind::Ordinary),
        })
        .collect();
    run(
        &format(name),
        options,
        "",
        Chunks::Tokens(&tokens),
        Finish::Length,
    )
}

fn decode(name: &str, tokens: &[&str]) -> Trace {
    decode_with(name, &with_tools(), tokens).0
}

fn logprobs(accounts: &Accounts) -> Vec<(usize, &[u8])> {
    accounts
        .logprobs
        .iter()
        .map(|(index, bytes)| (*index, bytes.as_slice()))
        .collect()
}

#[test]
fn a_special_marker_has_its_role_even_when_quoted() {
    let trace = decode(
        "mistral",
        &["```\n", "![TOOL_CALLS]", "ping", "![ARGS]", "{}"],
    );
    assert_eq!(
        (trace.output.content.as_str(), trace.output.calls.len()),
        ("```", 1)
    );
    let trace = decode("mistral", &["![THINK]", "`", "![/THINK]", "`"]);
    assert_eq!(
        (
            trace.output.reasoning.as_str(),
            trace.output.content.as_str()
        ),
        ("`", "`")
    );
}

#[test]
fn a_special_marker_spelled_from_ordinary_tokens_has_a_role_only_under_a_grammar() {
    let tokens = ["[TOOL", "_CALLS]", "ping", "{}", "$</s>", "![TOOL_CALLS]"];
    let trace = decode("mistral", &tokens);
    assert_eq!(
        (trace.output.content.as_str(), trace.output.calls.len()),
        ("ping{}", 0)
    );
    let mut options = with_tools();
    options.constrained = true;
    assert_eq!(
        decode_with("mistral", &options, &tokens).0.outcome.reason,
        FinishReason::ToolCalls
    );
}

#[test]
fn a_spelled_closer_is_part_of_a_raw_value_where_the_real_one_is_special() {
    let (open, key, value) = (
        ["!<tool_call>", "save"],
        ["!<arg_key>", "text", "!</arg_key>", "!<arg_value>"],
        ["a</arg_value>", "</tool_call>"],
    );
    let trace = decode(
        "glm47",
        &[&open[..], &key, &value, &["!</arg_value>", "!</tool_call>"]].concat(),
    );
    assert_eq!(
        trace.output.calls[0].arguments,
        r#"{"text":"a</arg_value></tool_call>"}"#
    );
}

#[test]
fn a_special_closer_ends_a_call_even_inside_a_string() {
    let trace = decode(
        "hermes",
        &[
            "!<tool_call>",
            r#"{"name": "save", "arguments": {"text": "a"#,
            "!</tool_call>",
            "Hm.",
            "$<|im_end|>",
        ],
    );
    let call = &trace.output.calls[0];
    assert_eq!(
        (
            call.arguments.as_str(),
            call.status,
            trace.output.content.as_str()
        ),
        (r#"{"text": "a"#, Status::Malformed, "Hm.")
    );
}

#[test]
fn any_special_token_is_removed_unless_quoted() {
    assert_eq!(
        decode("hermes", &["a", "!<pad>", "b `", "!<pad>", " `"])
            .output
            .content,
        "ab `<pad> `"
    );
    let call = [
        "<tool_call>",
        r#"{"name": "save", "arguments": {"#,
        "!<pad>",
        r#""text": ""#,
        "!<pad>",
        "\"}}",
    ];
    assert_eq!(
        decode("hermes", &call).output.calls[0].arguments,
        r#"{"text": "<pad>"}"#
    );
}

#[test]
fn an_end_id_ends_the_output_unless_told_otherwise() {
    let tokens = ["One", "$<eos>", " two"];
    let (trace, accounts) = decode_with("hermes", &Options::default(), &tokens);
    assert_eq!(
        (
            trace.output.content.as_str(),
            trace.outcome.reason,
            accounts.tokens
        ),
        ("One", FinishReason::Stop, 2)
    );
    let mut options = Options::default();
    options.ignore_end = true;
    assert_eq!(
        decode_with("hermes", &options, &tokens).0.output.content,
        "One two"
    );
}

#[test]
fn a_formats_own_end_token_ends_the_output_though_the_tokenizer_only_calls_it_special() {
    let trace = decode(
        "harmony",
        &[
            "!<|channel|>",
            "commentary to=functions.ping",
            "!<|message|>",
            "{}",
            "!<|call|>",
            "more",
        ],
    );
    assert_eq!(
        (trace.outcome.reason, trace.output.content.as_str()),
        (FinishReason::ToolCalls, "")
    );
}

#[test]
fn logprobs_are_clipped_to_the_content_and_usage_ends_at_the_stop_sequence() {
    let mut options = Options::default();
    options.stop = vec!["\n".to_owned()];
    let tokens = [
        "<think>",
        "Hm",
        ".</think>\n\nY",
        "es<|im_",
        "end|>",
        "!<pad>",
        ".\n",
        "\n",
        "No",
    ];
    let (trace, accounts) = decode_with("qwen3", &options, &tokens);
    assert_eq!(logprobs(&accounts), [(2, &b"Y"[..]), (3, b"es"), (6, b".")]);
    assert_eq!((accounts.tokens, accounts.reasoning_tokens), (7, 2));
    assert_eq!(trace.outcome.matched_stop.as_deref(), Some("\n"));
    assert!(
        accounts
            .drops
            .ends_with(&[DropReason::StopSequence, DropReason::AfterStop])
    );
}

#[test]
fn the_line_break_between_two_messages_belongs_to_the_token_that_ends_the_header() {
    let message = |channel, text| ["!<|channel|>", channel, "!<|message|>", text];
    let tokens = [
        &message("commentary", "A")[..],
        &["!<|end|>", "!<|start|>", "assistant"],
        &message("final", "B"),
    ]
    .concat();
    assert_eq!(
        logprobs(&decode_with("harmony", &Options::default(), &tokens).1),
        [(3, &b"A"[..]), (9, b"\n"), (10, b"B")]
    );
}

#[test]
fn each_token_of_a_split_character_keeps_its_bytes_and_invalid_ones_read_as_a_replacement() {
    let tokens = [&b"\xf0\x9f"[..], b"\xa6", b"\xa9a\xe2", b"b\xe2\x82"]
        .map(|bytes| (bytes, TokenKind::Ordinary));
    let (trace, accounts) = run(
        &format("hermes"),
        &Options::default(),
        "",
        Chunks::Tokens(&tokens),
        Finish::Stop,
    );
    assert_eq!(trace.output.content, "🦩a\u{fffd}b\u{fffd}");
    assert_eq!(
        logprobs(&accounts),
        [
            (0, &b"\xf0\x9f"[..]),
            (1, b"\xa6"),
            (2, b"\xa9a\xef\xbf\xbd"),
            (3, b"b\xef\xbf\xbd")
        ]
    );
}
