//! Prompts beside those of transformers, from `data/make_references.py`.

use crate::fixtures::{GRANITE, GRANITE_NAME, SMOL, json_lines};
use crate::requests::conversation;

#[test]
fn prompt_ids_equal_those_of_transformers() {
    for case in json_lines("prompt_ids.jsonl") {
        let model = if case["model"] == GRANITE_NAME { &GRANITE } else { &SMOL };
        let expected: Vec<u32> = serde_json::from_value(case["ids"].clone()).unwrap();
        for cache in ["cold", "warm"] {
            let prompt = model.prompt(&conversation(&case["request"])).unwrap();
            assert_eq!(prompt.ids, expected, "{cache}: {}", prompt.text);
        }
    }
}
