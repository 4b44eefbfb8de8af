//! Two chat models from the hub.

use std::sync::LazyLock;

use tokenweir_model::Model;

use crate::control_text::no_string_adds_a_control_id;
use crate::fixtures::{json_lines, load};
use crate::requests::conversation;
use crate::tokenizers::agrees_with_library;

const GRANITE_NAME: &str = "ibm-granite/granite-4.0-350m";
static GRANITE: LazyLock<Model> = LazyLock::new(|| load(GRANITE_NAME));
const SMOL_NAME: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
static SMOL: LazyLock<Model> = LazyLock::new(|| load(SMOL_NAME));

#[test]
#[ignore = "downloads chat models"]
fn their_formats_are_recognised() {
    assert_eq!(
        (
            GRANITE.detection().format().name(),
            GRANITE.detection().tools_problem()
        ),
        ("granite4", None)
    );
    assert!(SMOL.detection().tools_problem().is_some());
    assert!(
        SMOL.detection()
            .format()
            .end_tokens()
            .contains(&"<|im_end|>".to_owned())
    );
}

#[test]
#[ignore = "downloads chat models"]
fn their_tokenizers_agree_with_the_library() {
    agrees_with_library(GRANITE.tokenizer(), GRANITE_NAME);
    agrees_with_library(SMOL.tokenizer(), SMOL_NAME);
}

/// The ids are from `data/make_references.py`.
#[test]
#[ignore = "downloads chat models"]
fn prompt_ids_equal_those_of_transformers() {
    for case in json_lines("prompt_ids.jsonl") {
        let model = if case["model"] == GRANITE_NAME {
            &GRANITE
        } else {
            &SMOL
        };
        let expected: Vec<u32> = serde_json::from_value(case["ids"].clone()).unwrap();
        for cache in ["cold", "warm"] {
            let prompt = model.prompt(&conversation(&case["request"])).unwrap();
            assert_eq!(prompt.ids, expected, "{cache}: {}", prompt.text);
        }
    }
}

#[test]
#[ignore = "downloads chat models"]
fn text_stays_text_on_granite() {
    let tokens = &[
        "<|end_of_text|>",
        "<|start_of_role|>",
        "<tool_call>",
        "</tool_response>",
        "<think>",
    ];
    no_string_adds_a_control_id(&GRANITE, tokens, 100_256);
}
