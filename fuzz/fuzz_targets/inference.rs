//! Any chat template is refused or gives a format that works.
//!
//! An input is a template or, after a `#`, only its assistant's turn, in the shorthand of the tests.

#![no_main]

#[path = "../../crates/tokenweir-model/tests/it/shorthand.rs"]
mod shorthand;
#[expect(dead_code)]
#[path = "../../crates/tokenweir-core/tests/it/trace.rs"]
mod trace;
#[path = "shared/usable.rs"]
mod usable;

use std::collections::BTreeMap;

use libfuzzer_sys::Corpus;
use tokenweir_model::{ChatTemplate, Detection, LoadOptions};

libfuzzer_sys::fuzz_target!(|input: &[u8]| -> Corpus {
    let input = String::from_utf8_lossy(input);
    let source = input
        .strip_prefix('#')
        .map_or_else(|| input.to_string(), shorthand::template);
    let special_tokens = BTreeMap::from([("eos_token".to_owned(), "<|done|>".to_owned())]);
    // Jinja's syntax errors are many, and all end here.
    let Ok(template) = ChatTemplate::new(&source, &special_tokens) else {
        return Corpus::Reject;
    };
    usable::assert_usable(Detection::of_template(&template, &LoadOptions::default()).format());
    Corpus::Keep
});
