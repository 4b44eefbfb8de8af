//! Any Chat Completions request is refused or served.

#![no_main]

#[path = "shared/requests.rs"]
mod requests;

libfuzzer_sys::fuzz_target!(|body: &[u8]| requests::check::<tokenweir_api::Chat>(body));
