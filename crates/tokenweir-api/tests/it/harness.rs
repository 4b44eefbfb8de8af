//! A small model, and the loop of a server.

use std::sync::{Arc, LazyLock};

use serde_json::{Value, json};
use tokenweir_api::{Api, ApiError, Reply, Request, Settings};
use tokenweir_core::{Finish, Format, Lexicon, TokenKind, Vocabulary};
use tokenweir_types::{Logprobs, Token};

pub(crate) const PROMPT_TOKENS: usize = 10;
pub(crate) const END: &str = "<|im_end|>";

/// After the 256 bytes. Several straddle the edge of a marker, a stop sequence or a character.
const WORDS: &[&[u8]] = &[
    b"Hello",
    b" world",
    b"<think>",
    b"</think>",
    b"<tool_call>",
    b"</tool_call>",
    b"\n\n",
    b">\n\nHe",
    b"d<",
    b".\n",
    b"ld ST",
    b"OP ",
    b"{\"",
    b"\": \"",
    b"\"}}",
    b" \xf0\x9f",
    b"\xa6\x8a ",
];

pub(crate) static VOCABULARY: LazyLock<Arc<Vocabulary>> = LazyLock::new(|| {
    let bytes = (0..=255).map(|byte| vec![byte]);
    let ordinary = bytes
        .chain(WORDS.iter().map(|word| word.to_vec()))
        .map(|token| (token, TokenKind::Ordinary));
    Arc::new(ordinary.chain([(END.into(), TokenKind::End)]).collect())
});

static LEXICON: LazyLock<Lexicon> =
    LazyLock::new(|| Lexicon::new(Format::named("qwen3").unwrap(), VOCABULARY.clone()));

/// Tokens for `text`, each with logprobs that tell its position. `pick` chooses among those that fit, longest first.
pub(crate) fn tokenize_with(text: &[u8], mut pick: impl FnMut(usize) -> usize) -> Vec<Token> {
    let (mut tokens, mut rest) = (Vec::new(), text);
    while !rest.is_empty() {
        let ids = (0..VOCABULARY.len() as u32).rev();
        let fitting: Vec<_> = ids
            .filter(|&id| rest.starts_with(VOCABULARY.bytes(id)))
            .collect();
        let id = fitting[if rest.starts_with(END.as_bytes()) {
            0
        } else {
            pick(fitting.len())
        }];
        let logprob = -0.25 * (tokens.len() + 1) as f32;
        let top = vec![
            (id, logprob),
            (b'x'.into(), f32::NEG_INFINITY),
            (b'y'.into(), f32::NEG_INFINITY),
        ];
        tokens.push(Token::new(id, Some(Logprobs { logprob, top })));
        rest = &rest[VOCABULARY.bytes(id).len()..];
    }
    tokens
}

pub(crate) fn tokenize(text: &str) -> Vec<Token> {
    tokenize_with(text.as_bytes(), |_| 0)
}

pub(crate) fn call(name: &str, arguments: &str) -> String {
    format!("<tool_call>\n{{\"name\": \"{name}\", \"arguments\": {arguments}}}\n</tool_call>")
}

pub(crate) fn merged(mut body: Value, more: Value) -> Value {
    body.as_object_mut()
        .unwrap()
        .extend(more.as_object().unwrap().clone());
    body
}

fn schema() -> Value {
    json!({"type": "object", "properties": {"a": {"type": "string"}}})
}

/// The same request, which offers the tool `f`, in each API.
pub(crate) fn chat(more: Value) -> Value {
    let tools = json!([{"type": "function", "function": {"name": "f", "description": "F.", "parameters": schema()}}]);
    merged(
        json!({"messages": [{"role": "user", "content": "Hi"}], "tools": tools}),
        more,
    )
}

pub(crate) fn responses(more: Value) -> Value {
    let tools = json!([{"type": "function", "name": "f", "description": "F.", "parameters": schema(), "strict": false}]);
    merged(json!({"input": "Hi", "tools": tools}), more)
}

pub(crate) fn messages(more: Value) -> Value {
    let tools = json!([{"name": "f", "description": "F.", "input_schema": schema()}]);
    merged(
        json!({"max_tokens": 9999, "messages": [{"role": "user", "content": "Hi"}], "tools": tools}),
        more,
    )
}

pub(crate) fn read<A: Api>(body: &Value) -> Result<(Request, A), ApiError> {
    A::read(body.to_string().as_bytes(), &Settings::new("tiny"))
}

/// A reply, and what it has written.
pub(crate) struct Exchange<A> {
    pub(crate) reply: Reply<A>,
    pub(crate) out: Vec<u8>,
}

impl<A: Api> Exchange<A> {
    pub(crate) fn new((request, api): (Request, A)) -> Self {
        let is_raw = !matches!(request.input, tokenweir_api::Input::Conversation(_));
        let lexicon = if is_raw {
            Lexicon::new(Format::plain(), VOCABULARY.clone())
        } else {
            LEXICON.clone()
        };
        Self {
            reply: Reply::new(api, &request, &lexicon, "", PROMPT_TOKENS),
            out: Vec::new(),
        }
    }

    pub(crate) fn start(body: &Value, stream: bool) -> Self {
        let mut exchange =
            Self::new(read(&merged(body.clone(), json!({"stream": stream}))).unwrap());
        exchange.reply.start(&mut exchange.out);
        exchange.reply.note_cached_tokens(4);
        exchange
    }

    /// Pushes tokens in batches of the given sizes, over and over.
    pub(crate) fn push(mut self, mut tokens: &[Token], sizes: &[usize]) -> Self {
        for &size in sizes.iter().cycle() {
            let batch = tokens.split_off(..size.min(tokens.len())).unwrap();
            if self.reply.push(0, batch.to_vec(), None, &mut self.out) || tokens.is_empty() {
                break;
            }
        }
        self
    }

    pub(crate) fn finish(mut self, finish: Finish) -> Self {
        assert!(self.reply.push(0, [], Some(finish), &mut self.out));
        self.reply.finish(&mut self.out);
        self
    }

    pub(crate) fn cancel(mut self) -> Self {
        self.reply.cancel(&mut self.out);
        self
    }

    pub(crate) fn body(&self) -> Value {
        serde_json::from_slice(&self.reply.body()).unwrap()
    }

    /// The data of each event. `[DONE]` is a string.
    pub(crate) fn events(&self) -> Vec<Value> {
        let text = str::from_utf8(&self.out).unwrap();
        assert!(text.ends_with("\n\n"));
        let parse = |frame: &str| {
            let (head, data) = frame.split_once("data: ").unwrap();
            let event = if data == "[DONE]" {
                json!(data)
            } else {
                serde_json::from_str(data).unwrap()
            };
            assert_eq!(
                head,
                event["type"]
                    .as_str()
                    .map(|name| format!("event: {name}\n"))
                    .unwrap_or_default()
            );
            event
        };
        text.split_terminator("\n\n")
            .filter(|frame| !frame.starts_with(':'))
            .map(parse)
            .collect()
    }
}

/// The whole reply to `output`, a token at a time.
pub(crate) fn run<A: Api>(body: &Value, stream: bool, output: &str, finish: Finish) -> Exchange<A> {
    Exchange::start(body, stream)
        .push(&tokenize(output), &[1])
        .finish(finish)
}
