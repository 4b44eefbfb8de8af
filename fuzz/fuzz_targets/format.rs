//! Any file is refused or gives a format that works.
//!
//! An input is a file or, so that it can be mutated as JSON, a list of the file's table and an output to decode by it.

#![no_main]

#[path = "shared/json.rs"]
mod json;
#[expect(dead_code)]
#[path = "../../crates/tokenweir-core/tests/it/trace.rs"]
mod trace;
#[path = "shared/usable.rs"]
mod usable;

use tokenweir_core::{Finish, Format};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (source, output) = match serde_json::from_slice::<(toml::Table, String)>(input) {
        Ok((table, output)) => (table.to_string(), output),
        Err(_) => (String::from_utf8_lossy(input).into_owned(), String::new()),
    };
    if let Ok(format) = Format::parse(&source) {
        usable::assert_usable(&format);
        trace::decode(&format, &trace::with_tools(), "", &output, Finish::Stop);
    }
});
