//! The laws, for every format, on well-formed, mutated and random output. `trace` checks L2, L3 and L5 on each run.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value, json};
use tokenweir_core::{Call, Finish, FinishReason, Format, Options, Output, Status, TokenKind};

use crate::pieces::{cut, fragments, specials, tokenize};
use crate::slip::WRITE_BARE_CALLS;
use crate::trace::{Chunks, assert_nothing_leaks, decode, run, with_tools};

pub(crate) fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

/// Checks a property on every built-in format. `TOKENWEIR_TEST_SEED` and `PROPTEST_CASES` widen the search.
pub(crate) fn for_every_format<S: Strategy>(
    strategy: impl Fn(&Format) -> S,
    property: impl Fn(&Format, S::Value),
) {
    for (seed, format) in (setting("TOKENWEIR_TEST_SEED", 0) * 1000..).zip(Format::all()) {
        let cases = setting("PROPTEST_CASES", 24) as u32;
        let config = Config {
            cases,
            rng_seed: RngSeed::Fixed(seed),
            failure_persistence: None,
            ..Config::default()
        };
        let checked = TestRunner::new(config).run(&strategy(format), |value| {
            property(format, value);
            Ok(())
        });
        checked.unwrap_or_else(|failure| panic!("{format:?}: {failure}"));
    }
}

fn joined(
    pieces: &'static [&'static str],
    count: std::ops::Range<usize>,
) -> impl Strategy<Value = String> {
    prop::collection::vec(select(pieces), count).prop_map(|pieces| pieces.concat())
}

fn prose() -> impl Strategy<Value = String> {
    let pieces = &[
        "word", " ", "\n", "\n\n", "é", "日本", "🦩", "1 < 2", "a > b", "{x}", "[1]", "\"q\"",
        "`c`", "it's", "\\",
    ];
    joined(pieces, 0..8).prop_map(|middle| format!("So {middle}."))
}

fn string() -> impl Strategy<Value = String> {
    let pieces = &[
        "a",
        " ",
        "\n",
        "\t",
        "é🦩",
        "\"",
        "'",
        "\\",
        "\\n",
        "007",
        "null",
        "{\"a\":1}",
        "<b>",
        "&amp;",
        "```",
        ")]}",
        ",",
    ];
    joined(pieces, 0..6)
}

fn call() -> impl Strategy<Value = Call> {
    let save =
        (string(), string()).prop_map(|(path, text)| ("save", json!({"path": path, "text": text})));
    let (stops, floors) = (
        prop::collection::vec(string(), 0..3),
        prop::collection::vec(-9..99, 0..3),
    );
    let book = (any::<i64>(), any::<bool>(), any::<Option<u8>>(), stops, string(), floors).prop_map(
        |(seats, window, limit, stops, name, floors)| {
            let stay = json!({"name": name, "floors": floors});
            (
                "trip.book-2",
                json!({"seats": seats, "price": -2.5, "window": window, "limit": limit, "stops": stops, "stay": stay}),
            )
        },
    );
    prop_oneof![Just(("ping", json!({}))), save, book]
        .prop_map(|(name, arguments)| Call::new(name, arguments.to_string()))
}

/// What a model of this format can say in one turn.
fn output(format: &Format) -> impl Strategy<Value = Output> + use<> {
    let is_bare = WRITE_BARE_CALLS.contains(&format.name());
    let has_reasoning = format.has_reasoning();
    (
        prop::option::of(prose()),
        prop::option::of(prose()),
        prop::collection::vec(call(), 0..3),
    )
        .prop_map(move |(reasoning, content, calls)| {
            let mut output = Output::default();
            output.reasoning = reasoning.filter(|_| has_reasoning).unwrap_or_default();
            output.content = content
                .filter(|_| !is_bare || calls.is_empty())
                .unwrap_or_default();
            output.calls = calls;
            output
        })
}

/// Well-formed output with fragments put in and stretches taken out, or fragments alone.
fn damaged(format: &Format) -> impl Strategy<Value = String> + use<> {
    let (writer, fragment) = (format.clone(), select(fragments(format)));
    let edits = prop::collection::vec(
        (
            any::<Index>(),
            select(&[0, 0, 0, 1, 2, 12, 10_000][..]),
            prop::option::of(fragment.clone()),
        ),
        0..4,
    );
    let mutated = (output(format), edits).prop_map(move |(output, edits)| {
        let mut text = writer.write(&output);
        for (at, removed, inserted) in edits {
            let start = text.floor_char_boundary(at.index(text.len() + 1));
            text.replace_range(
                start..text.floor_char_boundary(start + removed),
                &inserted.unwrap_or_default(),
            );
        }
        text
    });
    prop_oneof![2 => mutated, 1 => prop::collection::vec(fragment, 0..24).prop_map(|fragments| fragments.concat())]
}

fn request() -> impl Strategy<Value = (Options, Finish)> {
    let stops = select(vec![
        vec![],
        vec![],
        vec!["END"],
        vec!["\n\n", "é", "word word", "d."],
    ]);
    let max_calls = select(&[None, None, None, Some(0), Some(1)][..]);
    let odds = prop::bool::weighted;
    (
        odds(0.9),
        odds(0.2),
        stops,
        any::<bool>(),
        max_calls,
        odds(0.7),
    )
        .prop_map(|(tools, json, stop, include, max_calls, stopped)| {
            let mut options = if tools {
                with_tools()
            } else {
                Options::default()
            };
            options.stop = stop.iter().map(|&stop| stop.to_owned()).collect();
            (options.json_answer, options.include_stop, options.max_calls) =
                (json, include, max_calls);
            (
                options,
                if stopped {
                    Finish::Stop
                } else {
                    Finish::Length
                },
            )
        })
}

fn sizes() -> impl Strategy<Value = Vec<usize>> {
    prop::collection::vec(1..12_usize, 1..8)
}

pub(crate) fn meaning(output: &Output) -> (&str, &str, Vec<(&str, Value)>) {
    let arguments = |call: &Call| {
        serde_json::from_str(&call.arguments).unwrap_or_else(|_| call.arguments.clone().into())
    };
    (
        &output.reasoning,
        &output.content,
        output
            .calls
            .iter()
            .map(|call| (call.name.as_str(), arguments(call)))
            .collect(),
    )
}

#[test]
fn what_a_format_writes_it_reads_back() {
    for_every_format(output, |format, output| {
        let text = format.write(&output);
        let trace = decode(format, &with_tools(), "", &text, Finish::Stop);
        assert_eq!(meaning(&trace.output), meaning(&output), "{text}");
        assert_eq!(
            trace.outcome.reason,
            if output.calls.is_empty() {
                FinishReason::Stop
            } else {
                FinishReason::ToolCalls
            }
        );
    });
}

#[test]
fn it_reads_the_same_whichever_of_its_tags_are_special_tokens() {
    for_every_format(
        |format| (output(format), any::<u64>(), sizes()),
        |format, (output, flags, sizes)| {
            let (text, specials) = (format.write(&output), specials(format, flags));
            let tokens = tokenize(text.as_bytes(), &specials, &sizes);
            let trace = run(
                format,
                &with_tools(),
                "",
                Chunks::Tokens(&tokens),
                Finish::Stop,
            )
            .0;
            assert_eq!(
                meaning(&trace.output),
                meaning(&output),
                "{text} with {specials:?}"
            );
        },
    );
}

#[test]
fn a_cut_off_output_gives_the_calls_that_were_written_as_far_as_they_got() {
    for_every_format(
        |format| (output(format), any::<Index>()),
        |format, (output, at)| {
            let text = format.write(&output);
            let part = &text[..text.floor_char_boundary(at.index(text.len() + 1))];
            let read = decode(format, &with_tools(), "", part, Finish::Length).output;
            let (calls, written) = (meaning(&read).2, meaning(&output).2);
            assert!(calls.len() <= written.len());
            for (index, call) in read.calls.iter().enumerate() {
                let is_last = index + 1 == calls.len();
                if is_last && call.status == Status::Truncated {
                    assert_eq!(call.name, written[index].0, "{part:?}");
                } else {
                    assert_eq!(
                        (&calls[index], call.status),
                        (&written[index], Status::Complete),
                        "{part:?}"
                    );
                }
            }
            // A marked call is read by the time that the output is as long as one which ends with it.
            let mut shorter = output.clone();
            while format.write(&shorter).len() > part.len() && shorter.calls.pop().is_some() {}
            let is_bare = WRITE_BARE_CALLS.contains(&format.name());
            assert!(
                calls.len() >= shorter.calls.len() || is_bare && part != text,
                "{part:?}"
            );
        },
    );
}

#[test]
fn cuts_do_not_matter() {
    for_every_format(
        |format| {
            (
                damaged(format),
                prop::option::of(select(fragments(format))),
                request(),
                sizes(),
            )
        },
        |format, (text, prompt, (options, finish), sizes)| {
            let prompt = prompt.unwrap_or_default();
            let whole = decode(format, &options, &prompt, &text, finish);
            assert_eq!(
                run(
                    format,
                    &options,
                    &prompt,
                    Chunks::Tokens(&cut(text.as_bytes(), &sizes)),
                    finish
                )
                .0,
                whole
            );
        },
    );
}

/// Tokens at the ends of lines have their own way past the machine.
#[test]
fn lines_read_as_tokens_as_they_do_whole() {
    const LINES: &[&str] = &[
        "word",
        " word",
        "d",
        ".\n",
        "\n",
        "\n\n",
        "\r\n",
        "\n \n",
        "END\n",
        "`\n",
        "```",
        "```\n",
        "{\"a\":\"",
        "\"}\n",
    ];
    let tokens = |format: &Format| {
        let marker = (select(fragments(format)), select(&["", "\n"][..]))
            .prop_map(|(marker, end)| marker + end);
        prop::collection::vec(
            prop_oneof![4 => select(LINES).prop_map(str::to_owned), 1 => marker],
            0..40,
        )
    };
    for_every_format(
        |format| (tokens(format), request()),
        |format, (texts, (options, finish))| {
            let tokens = Vec::from_iter(
                texts
                    .iter()
                    .map(|text| (text.as_bytes(), TokenKind::Ordinary)),
            );
            let trace = |chunks| run(format, &options, "", chunks, finish).0;
            assert_eq!(
                trace(Chunks::Tokens(&tokens)),
                trace(Chunks::Text(&[&texts.concat()]))
            );
        },
    );
}

#[test]
fn cuts_do_not_matter_among_special_tokens_and_invalid_bytes() {
    let junk = || {
        prop::collection::vec(
            (any::<Index>(), select(&[0xff_u8, 0x80, 0xe2, 0xf0, 0][..])),
            0..3,
        )
    };
    for_every_format(
        |format| (damaged(format), junk(), any::<u64>(), request(), sizes()),
        |format, (text, junk, flags, (options, finish), sizes)| {
            let mut bytes = text.into_bytes();
            junk.into_iter()
                .for_each(|(at, byte)| bytes.insert(at.index(bytes.len() + 1), byte));
            let specials = specials(format, flags);
            let trace = |sizes| {
                run(
                    format,
                    &options,
                    "",
                    Chunks::Tokens(&tokenize(&bytes, &specials, sizes)),
                    finish,
                )
                .0
            };
            assert_eq!(trace(&sizes[..]), trace(&[usize::MAX]));
        },
    );
}

#[test]
fn unquoted_control_tokens_never_leak() {
    for_every_format(damaged, |format, text| assert_nothing_leaks(format, &text));
    assert_nothing_leaks(
        &crate::trace::format("hy_v3"),
        "A hole's name is text: </think{suffix}>",
    );
}

#[test]
fn the_stop_sequence_that_is_completed_first_ends_the_content() {
    let letters = |count| joined(&["a", "b", "é"], count);
    for_every_format(
        |_| (letters(0..12), prop::collection::vec(letters(1..5), 1..4)),
        |_, (text, stop)| {
            let ends = (1..=text.len()).filter_map(|end| text.get(..end));
            let longest = |said: &str| {
                stop.iter()
                    .filter(|stop| said.ends_with(*stop))
                    .max_by_key(|stop| stop.len())
            };
            let first = ends.into_iter().find_map(|said| {
                longest(said).map(|stop| (&said[..said.len() - stop.len()], stop.clone()))
            });
            let mut options = Options::default();
            options.stop.clone_from(&stop);
            let trace = decode(&Format::plain(), &options, "", &text, Finish::Stop);
            let (content, matched) =
                first.map_or((&*text, None), |(content, stop)| (content, Some(stop)));
            assert_eq!(
                (trace.output.content.as_str(), trace.outcome.matched_stop),
                (content, matched)
            );
        },
    );
}

#[test]
fn long_text_and_arguments_stream_as_they_come() {
    let long = "Line one has \"quotes\", a <tag> and 日本.\n".repeat(100) + "End";
    // A bare call is held until it is whole.
    let is_marked = |format: &&Format| !WRITE_BARE_CALLS.contains(&format.name());
    for format in Format::all().iter().filter(is_marked) {
        let mut output = Output::default();
        output.reasoning.clone_from(&long);
        output.content.clone_from(&long);
        output
            .calls
            .push(Call::new("save", json!({"text": long}).to_string()));
        let text = format.write(&output);
        let (trace, accounts) = run(
            format,
            &with_tools(),
            "",
            Chunks::Tokens(&cut(text.as_bytes(), &[3])),
            Finish::Stop,
        );
        let read: Value = serde_json::from_str(&trace.output.calls[0].arguments).unwrap();
        assert_eq!(read, json!({"text": long}), "{format:?}");
        assert!(
            accounts.most_held < 256,
            "L6: {format:?} held {} bytes",
            accounts.most_held
        );
    }
}
