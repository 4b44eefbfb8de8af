//! Any reply of an engine gives sound steps or an error. The readers are private, so the check is in their crate.
//!
//! An input is what that check takes or, so that it can be mutated as JSON, a list of its first three bytes and a list
//! of messages.

#![no_main]

#[path = "shared/json.rs"]
mod json;

use serde_json::Value;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let events = as_events(input);
    let _input = events.as_deref().unwrap_or(input);
    #[cfg(fuzzing)]
    tokenweir_engine::check_reply(_input);
});

fn as_events(input: &[u8]) -> Option<Vec<u8>> {
    let (head, messages): ([u8; 3], Vec<Value>) = serde_json::from_slice(input).ok()?;
    let body: String = messages
        .iter()
        .map(|message| format!("data: {message}\n\n"))
        .collect();
    Some([&head, body.as_bytes()].concat())
}
