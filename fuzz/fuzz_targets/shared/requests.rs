//! What must hold of any request, in any API.

#[expect(dead_code)]
#[path = "../../../crates/tokenweir-api/tests/it/harness.rs"]
mod harness;
#[path = "json.rs"]
mod json;
#[path = "../../../crates/tokenweir-api/tests/it/memory.rs"]
mod memory;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use tokenweir_api::{Api, Input, Request, Settings};
use tokenweir_core::{Finish, Format, Lexicon};
use tokenweir_grammar::{Grammars, Steering};
use tokenweir_model::{ChatTemplate, Sampling, Token};

use self::harness::{Exchange, VOCABULARY, call, tokenize};
use self::memory::Memory;

static TEMPLATES: LazyLock<[ChatTemplate; 3]> = LazyLock::new(|| {
    [
        include_str!("../../../crates/tokenweir-model/tests/data/templates/hoisting.jinja"),
        include_str!("../../../crates/tokenweir-model/tests/data/templates/lenient.jinja"),
        include_str!("../../../crates/tokenweir-model/tests/data/templates/strict.jinja"),
    ]
    .map(|source| ChatTemplate::new(source, &BTreeMap::new()).unwrap())
});

/// One format for each syntax of values.
static LEXICONS: LazyLock<[Lexicon; 4]> = LazyLock::new(|| {
    ["qwen3", "qwen3_coder", "gemma4", "olmo3"].map(|name| Format::named(name).unwrap().into())
});

static OUTPUT: LazyLock<Vec<Token>> = LazyLock::new(|| {
    tokenize(&format!(
        "<think>Hello</think>Hello 🦊 STOP {}",
        call("f", r#"{"a": "x"}"#)
    ))
});

/// A refusal is the client's fault. What is read has a prompt and a grammar or their refusals, and its reply is JSON.
pub fn check<A: Api>(body: &[u8]) {
    // The second time, its parts are known.
    let memory = Memory::default();
    memory.accepts_alike::<A>(body);
    memory.accepts_alike::<A>(body);
    match A::read(body, &Settings::new("tiny")) {
        Ok((request, api)) => {
            prepare(&request, body.len());
            answer(request, api);
        }
        Err(error) => assert!((400..500).contains(&error.status()), "{error}"),
    }
}

fn prepare(request: &Request, pick: usize) {
    if let Input::Conversation(conversation) = &request.input {
        _ = TEMPLATES[pick % TEMPLATES.len()].render(conversation);
    }
    _ = request.check_ids(&VOCABULARY);
    let sampling = request.sampling(&Sampling::default(), request.choices - 1);
    assert!(
        sampling.top_p > 0.0 && sampling.temperature.is_finite(),
        "engines refuse {sampling:?}"
    );

    let grammars = Grammars::new(LEXICONS[pick % LEXICONS.len()].clone());
    if let Ok(Steering::Grammar(grammar)) =
        grammars.steer(&request.constraint, &request.options, "")
    {
        serde_json::from_str::<serde::de::IgnoredAny>(grammar.structural_tag()).unwrap();
        assert!(!grammar.lark().is_empty() && !grammar.gbnf().is_empty());
    }
}

fn answer<A: Api>(request: Request, api: A) {
    let is_stream = request.stream;
    let mut exchange = Exchange::new((request, api));
    exchange.reply.start(&mut exchange.out);
    let exchange = exchange.push(&OUTPUT, &[20]).finish(Finish::Stop);
    assert!(if is_stream {
        !exchange.events().is_empty()
    } else {
        exchange.body().is_object()
    });
}
