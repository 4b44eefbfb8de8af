use std::sync::Arc;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::json;
use tokenweir_core::{Finish, Format, Options, Output, TokenKind, Tool, Vocabulary};
use tokenweir_model::LostTokens;

use super::*;

const END: u32 = 256;
const PAD: u32 = 257;

fn case(chunks: &[&str]) -> Case {
    let mut options = Options::default();
    options.tools = [Tool::new("f", Value::Null)].into();
    let chunks = chunks.iter().map(|&chunk| chunk.into()).collect();
    Case {
        options,
        prompt: String::new(),
        chunks,
        finish: Finish::Stop,
    }
}

fn explain(format: &str, case: &Case) -> Value {
    json!(Explanation::of_text(
        &Format::named(format).unwrap().into(),
        case
    ))
}

/// Qwen3's format, with a token for each byte and two special ones.
fn byte_lexicon() -> Lexicon {
    let bytes = (0..=255).map(|byte| (vec![byte], TokenKind::Ordinary));
    let special = [
        (b"<|im_end|>".to_vec(), TokenKind::End),
        (b"<|pad|>".to_vec(), TokenKind::Special),
    ];
    Lexicon::new(
        Format::named("qwen3").unwrap(),
        Arc::new(Vocabulary::from_iter(bytes.chain(special))),
    )
}

fn explain_ids(ids: &[u32]) -> Value {
    json!(Explanation::of_ids(&byte_lexicon(), &case(&[]), ids))
}

fn parts(explanation: &Value) -> Value {
    explanation["tokens"]
        .as_array()
        .unwrap()
        .iter()
        .map(|token| token["parts"].clone())
        .collect()
}

#[test]
fn a_part_names_the_push_that_released_it() {
    let expected = json!([
        [{"text": "Hi", "became": "content"}, {"text": "<tool", "became": "content", "held_until": 1}],
        [{"text": "shed", "became": "content"}],
        [{"text": "<to", "became": "content", "held_until": "end"}],
    ]);
    assert_eq!(
        parts(&explain("qwen3", &case(&["Hi<tool", "shed", "<to"]))),
        expected
    );
}

#[test]
fn a_mend_shows_in_its_call_and_on_its_part() {
    let chunks = [
        r#"<tool_call>{"name": "f"}</tool_call><tool_call>{"name": "f", "arguments":{"a":"#,
        "None",
        "}}",
    ];
    let explanation = explain("qwen3", &case(&chunks));
    let mends = |call: usize| &explanation["calls"][call]["mends"];
    assert_eq!(
        (mends(0), mends(1)),
        (&json!([]), &json!(["python_literal"]))
    );
    let expected = json!({"text": "}", "became": "arguments", "call": 1, "sent_as": "null}", "mends": ["python_literal"]});
    assert_eq!(parts(&explanation)[2][0], expected);
}

#[test]
fn a_character_belongs_to_the_token_that_ends_it() {
    let explanation = explain_ids(&[0xC3, 0xA9, 0xFF]);
    let expected = json!([
        {"id": 0xC3, "bytes": [0xC3], "parts": [{"text": "", "became": "content", "held_until": 1}]},
        {"id": 0xA9, "bytes": [0xA9], "parts": [{"text": "é", "became": "content"}]},
        {"id": 0xFF, "bytes": [0xFF], "parts": [{"text": "\u{fffd}", "became": "content"}]},
    ]);
    assert_eq!(explanation["tokens"], expected);
    assert_eq!(explanation["case"]["chunks"], json!(["é", "\u{fffd}"]));
}

#[test]
fn an_end_token_releases_what_is_held_and_stays_out_of_the_case() {
    let explanation = explain_ids(&[b'<'.into(), END, b'x'.into()]);
    let expected = json!([
        [{"text": "<", "became": "content", "held_until": 1}],
        [{"text": "<|im_end|>", "became": "dropped", "why": "control_token"}],
        [{"text": "x", "became": "dropped", "why": "after_end"}],
    ]);
    assert_eq!(parts(&explanation), expected);
    assert_eq!(
        (&explanation["case"]["chunks"], &explanation["case_passes"]),
        (&json!(["<"]), &json!(true))
    );
}

#[test]
fn bytes_whose_ids_were_lost_are_a_piece_of_their_own() {
    let mut explainer = Explainer::new(&byte_lexicon(), &Options::default(), "");
    let mut token = tokenweir_model::Token::from(u32::from(b'c'));
    token.lost = Some(Box::new(LostTokens {
        count: 2,
        bytes: b"ab".into(),
    }));
    explainer.push_token(&token);
    let expected = json!([
        {"parts": [{"text": "ab", "became": "content"}]},
        {"id": 99, "parts": [{"text": "c", "became": "content"}]},
    ]);
    assert_eq!(json!(explainer.decided()), expected);
}

#[test]
fn it_says_when_text_cannot_give_what_the_ids_gave() {
    let explanation = explain_ids(&[b'a'.into(), PAD]);
    assert_eq!(
        (&explanation["content"], &explanation["case_passes"]),
        (&json!("a"), &json!(false))
    );
}

#[test]
fn a_case_names_a_built_in_format_only_if_that_reads_it_alike() {
    let edited = Lexicon::from(Format::parse("name = \"qwen3\"\n").unwrap());
    for (text, format) in [("a", json!("qwen3")), ("<think>a", Value::Null)] {
        let explanation = Explanation::of_text(&edited, &case(&[text]));
        assert_eq!(
            (&explanation.case["format"], explanation.case_passes),
            (&format, true)
        );
    }
}

/// A turn in this format, with a stretch cut out and junk put in, and with random options.
fn damaged_case(format: &Format, rng: &mut StdRng) -> Case {
    let mut output = Output::default();
    (output.reasoning, output.content) = ("Hm, é.".into(), "So `a`; 🦩 b".into());
    output.calls = vec![tokenweir_core::Call::new("f", r#"{"a":"x\ny","b":[1,true]}"#); 2];
    let mut text = Vec::from_iter(format.write(&output).chars());
    let start = rng.random_range(0..text.len());
    let end = rng.random_range(start..=text.len().min(start + 6));
    text.splice(
        start..end,
        ["", "'", ",", "\n", "}", "True"]
            .choose(rng)
            .unwrap()
            .chars(),
    );
    text.truncate(rng.random_range(0..3 * text.len()));

    let mut case = case(&[&String::from_iter(text)]);
    case.finish = *[Finish::Stop, Finish::Length].choose(rng).unwrap();
    case.options.max_calls = *[None, None, Some(0), Some(1)].choose(rng).unwrap();
    case.options.stop = Vec::from_iter(rng.random_bool(0.2).then(|| "; ".into()));
    (case.options.include_stop, case.options.json_answer) = (rng.random(), rng.random_bool(0.2));
    case
}

#[test]
fn the_parts_spell_the_output_and_every_field_and_the_case_passes() {
    let mut rng = StdRng::seed_from_u64(8);
    for format in Format::all().iter().cycle().take(20 * Format::all().len()) {
        let case = damaged_case(format, &mut rng);
        let explanation = Explanation::of_text(&format.clone().into(), &case);
        let parts = || explanation.tokens.iter().flat_map(|token| &token.parts);
        let sent = |fate| -> String {
            parts()
                .filter(|part| part.fate == fate)
                .map(TokenPart::sent)
                .collect()
        };
        let context = format!("{}: {:?}", format.name(), case.chunks);
        assert_eq!(
            String::from_iter(parts().map(|part| &*part.text)),
            case.chunks[0],
            "{context}"
        );
        let (output, _) = case.decode(&format.clone().into());
        assert_eq!(
            [sent(Fate::Reasoning), sent(Fate::Content)],
            [output.reasoning, output.content],
            "{context}"
        );
        for (call, expected) in output.calls.iter().enumerate() {
            assert_eq!(
                sent(Fate::Arguments { call }),
                expected.arguments,
                "{context}"
            );
        }
        assert!(explanation.case_passes, "{context}");
    }
}
