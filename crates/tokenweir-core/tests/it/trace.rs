//! Runs the decoder, and checks on every run what must hold of any output's events. The fuzzers use it too.

use std::sync::Arc;

use serde_json::json;
use tokenweir_core::{
    Block, Decoder, DropReason, Event, EventKind, Finish, Format, Ledger, Lexicon, Mend, Options,
    Outcome, Output, Sink, Status, TokenKind, Tool, Vocabulary,
};

pub(crate) fn format(name: &str) -> Format {
    Format::named(name).unwrap_or_else(|| panic!("no format {name}"))
}

pub(crate) fn with_tools() -> Options {
    let object = |properties| json!({"type": "object", "properties": properties});
    let (string, integer) = (json!({"type": "string"}), json!({"type": "integer"}));
    let mut options = Options::default();
    options.tools = [
        Tool::new("ping", object(json!({}))),
        Tool::new("save", object(json!({"path": string, "text": string}))),
        Tool::new(
            "trip.book-2",
            object(json!({
                "seats": integer,
                "price": {"type": "number"},
                "window": {"type": "boolean"},
                "limit": {"anyOf": [integer, {"type": "null"}]},
                "stops": {"type": "array", "items": string},
                "stay": object(json!({"name": string, "floors": {"type": "array", "items": integer}})),
            })),
        ),
    ]
    .into();
    options
}

/// All of a run that must not depend on how its output was cut.
#[derive(Debug, PartialEq)]
pub(crate) struct Trace {
    pub(crate) output: Output,
    pub(crate) outcome: Outcome,
    pub(crate) mends: Vec<Mend>,
    /// Each block's kind and status.
    pub(crate) blocks: Vec<(&'static str, Status)>,
    /// Each unbroken span of reasoning or content.
    pub(crate) text_spans: Vec<std::ops::Range<usize>>,
}

/// What a run says of its tokens.
#[derive(Debug, Default)]
pub(crate) struct Accounts {
    /// The index and the visible bytes of each token of the content.
    pub(crate) logprobs: Vec<(usize, Vec<u8>)>,
    pub(crate) tokens: usize,
    pub(crate) reasoning_tokens: usize,
    pub(crate) drops: Vec<DropReason>,
    /// The most bytes that were ever pushed and not yet reported.
    pub(crate) most_held: usize,
}

#[derive(Default)]
struct Checker {
    output: Output,
    ledger: Ledger<usize>,
    accounts: Accounts,
    mends: Vec<Mend>,
    blocks: Vec<(&'static str, Status)>,
    text_spans: Vec<std::ops::Range<usize>>,
    open: Option<(&'static str, usize)>,
    reported: usize,
}

impl Sink for Checker {
    fn event(&mut self, event: Event) {
        assert_eq!(
            event.span.start, self.reported,
            "L3: the spans have a gap or overlap at {event:?}"
        );
        self.reported = event.span.end;
        self.ledger.observe(&event, |&index, bytes| {
            assert_eq!(
                self.open.map(|open| open.0),
                Some("content"),
                "L5: a logprob outside its block"
            );
            self.accounts.logprobs.push((index, bytes.to_vec()));
        });
        match event.kind {
            EventKind::Start(block) => {
                let kind = [(Block::Reasoning, "reasoning"), (Block::Content, "content")]
                    .into_iter()
                    .find(|kind| kind.0 == block);
                assert_eq!(
                    self.open.replace((kind.map_or("call", |kind| kind.1), 0)),
                    None,
                    "blocks nest"
                );
            }
            EventKind::Reasoning(text) => self.delta("reasoning", text, &event),
            EventKind::Content(text) => self.delta("content", text, &event),
            EventKind::Arguments(text) => self.delta("call", text, &event),
            EventKind::End(status) => {
                let (kind, deltas) = self.open.take().expect("an end with no start");
                assert!(kind == "call" || deltas > 0, "an empty block");
                self.blocks.push((kind, status));
            }
            EventKind::Dropped(reason) if self.accounts.drops.last() != Some(&reason) => {
                self.accounts.drops.push(reason)
            }
            EventKind::Mended(mend) => self.mends.push(mend),
            _ => {}
        }
        self.output.event(event);
    }
}

impl Checker {
    fn delta(&mut self, kind: &str, text: &str, event: &Event) {
        let open = self
            .open
            .as_mut()
            .filter(|open| open.0 == kind)
            .expect("a delta outside its block");
        assert!(!text.is_empty(), "an empty delta");
        open.1 += 1;
        match self.text_spans.last_mut() {
            _ if kind == "call" => {}
            Some(last) if last.end == event.span.start => last.end = event.span.end,
            _ => self.text_spans.push(event.span.clone()),
        }
    }
}

/// An output's chunks, as text or as tokens.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Chunks<'a> {
    Text(&'a [&'a str]),
    Tokens(&'a [(&'a [u8], TokenKind)]),
}

pub(crate) fn run(
    format: &Format,
    options: &Options,
    prompt: &str,
    chunks: Chunks,
    finish: Finish,
) -> (Trace, Accounts) {
    let (lexicon, lengths) = match chunks {
        Chunks::Text(texts) => (
            Lexicon::from(format.clone()),
            texts.iter().map(|text| text.len()).collect::<Vec<_>>(),
        ),
        Chunks::Tokens(tokens) => {
            let vocabulary: Vocabulary = tokens.iter().copied().collect();
            (
                Lexicon::new(format.clone(), Arc::new(vocabulary)),
                tokens.iter().map(|token| token.0.len()).collect(),
            )
        }
    };
    let (mut decoder, mut checker, mut pushed) = (
        Decoder::new(&lexicon, options, prompt),
        Checker::default(),
        0,
    );
    for (index, len) in lengths.into_iter().enumerate() {
        if decoder.is_done() {
            break;
        }
        checker.ledger.push(len, 1, Some(index));
        match chunks {
            Chunks::Text(texts) => decoder.push_text(texts[index], &mut checker),
            Chunks::Tokens(_) => decoder.push_token(index as u32, &mut checker),
        }
        pushed += len;
        checker.accounts.most_held = checker.accounts.most_held.max(pushed - checker.reported);
    }
    let outcome = decoder.finish(finish, &mut checker);

    let Checker {
        output,
        ledger,
        mut accounts,
        mut mends,
        blocks,
        text_spans,
        open,
        reported,
    } = checker;
    assert!(
        reported == pushed || pushed > 16 << 20,
        "L3: {reported} of {pushed} bytes are accounted for"
    );
    assert_eq!(open, None, "a block was left open");
    let logprob_bytes: Vec<u8> = accounts
        .logprobs
        .iter()
        .flat_map(|entry| entry.1.clone())
        .collect();
    assert_eq!(logprob_bytes, output.content.as_bytes(), "L5");
    for call in output
        .calls
        .iter()
        .filter(|call| call.status == Status::Complete)
    {
        let is_json = serde_json::from_str::<serde::de::IgnoredAny>(&call.arguments).is_ok();
        assert!(
            is_json && call.arguments.starts_with('{'),
            "R5: {:?} is not an object",
            call.arguments
        );
    }
    (accounts.tokens, accounts.reasoning_tokens) = (ledger.tokens(), ledger.reasoning_tokens());
    mends.sort_by_key(|mend| mend.as_str());
    (
        Trace {
            output,
            outcome,
            mends,
            blocks,
            text_spans,
        },
        accounts,
    )
}

/// Decodes `text` whole, by the character, and as one token for each byte. All must agree.
pub(crate) fn decode(
    format: &Format,
    options: &Options,
    prompt: &str,
    text: &str,
    finish: Finish,
) -> Trace {
    let whole = run(format, options, prompt, Chunks::Text(&[text]), finish).0;
    let characters: Vec<_> = text.split_inclusive(|_| true).collect();
    let bytes: Vec<_> = text
        .as_bytes()
        .chunks(1)
        .map(|byte| (byte, TokenKind::Ordinary))
        .collect();
    for chunks in [Chunks::Text(&characters), Chunks::Tokens(&bytes)] {
        assert_eq!(
            run(format, options, prompt, chunks, finish).0,
            whole,
            "L1 for {format:?} on {text:?}"
        );
    }
    whole
}

/// L4, on `text` without the backticks that could quote a marker.
pub(crate) fn assert_nothing_leaks(format: &Format, text: &str) {
    let text = text.replace('`', "");
    let trace = decode(format, &with_tools(), "", &text, Finish::Stop);
    let tokens = format
        .end_tokens()
        .iter()
        .chain(format.turn_tokens())
        .map(String::as_str);
    for token in tokens.chain(
        format
            .reasoning_markers()
            .filter(|marker| !marker.starts_with("Here")),
    ) {
        let token = token.replace("{suffix}", "").replace("{colon_suffix}", "");
        let leak = trace
            .text_spans
            .iter()
            .map(|span| &text[span.clone()])
            .find(|kept| kept.contains(&token));
        assert_eq!(leak, None, "L4: {token} from {text:?} in {format:?}");
    }
}
