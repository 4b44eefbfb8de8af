//! The laws, for any output in any built-in format.
//!
//! An input is seven bytes that choose the format, the request and the cuts, then the output, and after a NUL the prompt.
//! Read backwards, it also chooses a well-formed call and a slip to make in it.

#![no_main]

#[path = "../../crates/tokenweir-core/tests/it/pieces.rs"]
mod pieces;
#[path = "../../crates/tokenweir-core/tests/it/slip.rs"]
mod slip;
#[expect(dead_code)]
#[path = "../../crates/tokenweir-core/tests/it/trace.rs"]
mod trace;

use std::sync::LazyLock;

use tokenweir_core::{Finish, Format, Options};

use crate::pieces::{fragments, specials, tokenize};
use crate::slip::{SlipOutcome, WRITE_BARE_CALLS, try_a_slip};
use crate::trace::{Chunks, assert_nothing_leaks, decode, run, with_tools};

const STOPS: [&str; 8] = ["END", "\n\n", "é", "aab", "d.", " ", "}", "<"];

/// Any tag may be a key in these, and a few slips in 10,000 still make a wrong call. Each would end a run.
const MISS_L8: [&str; 1] = ["minimax_m3"];

/// Which tags are special tokens, by their lengths.
const SPECIALS: [u64; 4] = [0, u64::MAX, 0x5555_5555_5555_5555, 0xaaaa_aaaa_aaaa_aaaa];

struct Subject {
    format: &'static Format,
    fragments: Vec<String>,
    specials: [Vec<String>; SPECIALS.len()],
}

static SUBJECTS: LazyLock<Vec<Subject>> = LazyLock::new(|| {
    let subject = |format| Subject {
        format,
        fragments: fragments(format),
        specials: SPECIALS.map(|set| specials(format, set)),
    };
    Format::all().iter().map(subject).collect()
});

static TOOLS: LazyLock<Options> = LazyLock::new(with_tools);

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&[format, switches, more, stops, a, b, c], rest)) = input.split_first_chunk() else {
        return;
    };
    let Subject {
        format,
        fragments,
        specials,
    } = &SUBJECTS[usize::from(format) % SUBJECTS.len()];
    if !WRITE_BARE_CALLS.contains(&format.name()) && !MISS_L8.contains(&format.name()) {
        let mut choices = input.iter().rev().map(|&byte| usize::from(byte));
        let (outcome, account) =
            try_a_slip(format, &mut |bound| choices.next().unwrap_or(0) % bound);
        assert_ne!(outcome, SlipOutcome::Wrong, "L8: {account}");
    }
    let mut parts = rest
        .splitn(2, |&byte| byte == 0)
        .map(|part| expand(part, fragments));
    let (output, prompt) = (
        parts.next().unwrap_or_default(),
        parts.next().unwrap_or_default(),
    );
    let prompt = String::from_utf8_lossy(&prompt);
    let (options, finish) = request(switches, more, stops);

    if let (0, Ok(text)) = (more >> 6, str::from_utf8(&output)) {
        if (switches, more, stops, &*prompt) == (0, 0, 0, "") {
            assert_nothing_leaks(format, text);
        } else {
            decode(format, &options, &prompt, text, finish);
        }
    }
    let specials = &specials[usize::from(more >> 6)];
    let trace = |sizes: &[usize]| {
        run(
            format,
            &options,
            &prompt,
            Chunks::Tokens(&tokenize(&output, specials, sizes)),
            finish,
        )
        .0
    };
    assert_eq!(
        trace(&[a, b, c].map(|size| usize::from(size % 16) + 1)),
        trace(&[usize::MAX]),
        "L1 for {format:?}"
    );
});

/// A byte from 1 to 7 and the next one stand for a fragment of the format, which makes its markers a dictionary.
fn expand(mut input: &[u8], fragments: &[String]) -> Vec<u8> {
    let mut bytes = Vec::new();
    while let Some(&byte) = input.split_off_first() {
        match (1..8)
            .contains(&byte)
            .then(|| input.split_off_first())
            .flatten()
        {
            Some(&index) => {
                bytes.extend(fragments[usize::from(index) % fragments.len()].as_bytes())
            }
            None => bytes.push(byte),
        }
    }
    bytes
}

fn request(switches: u8, more: u8, stops: u8) -> (Options, Finish) {
    let is_on = |bits: u8, bit: usize| bits >> bit & 1 == 1;
    let mut options = if is_on(switches, 0) {
        Options::default()
    } else {
        TOOLS.clone()
    };
    options.json_answer = is_on(switches, 1);
    options.include_stop = is_on(switches, 2);
    options.ignore_end = is_on(switches, 3);
    options.constrained = is_on(switches, 4);
    options.continues_answer = is_on(switches, 5);
    options.max_calls = usize::from(switches >> 6).checked_sub(1);
    options.stop = (0..STOPS.len())
        .filter(|&bit| is_on(stops, bit))
        .map(|bit| STOPS[bit].to_owned())
        .collect();
    (
        options,
        if is_on(more, 0) {
            Finish::Length
        } else {
            Finish::Stop
        },
    )
}
