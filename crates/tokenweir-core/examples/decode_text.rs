//! Decodes an output as it comes, with no tokenizer: `cargo run -p tokenweir-core --example decode_text`.

use serde_json::json;
use tokenweir_core::{Block, Decoder, Event, EventKind, Finish, Format, Lexicon, Options, Tool};

/// The end of the prompt, which has opened the reasoning.
const PROMPT: &str = "<|im_start|>assistant\n<think>\n";

/// An engine may cut its output anywhere, even inside a marker.
const CHUNKS: [&str; 6] = [
    "A forecast ",
    "would say.\n</thi",
    "nk>\n\nLet me look.\n<tool_call>\n<function=get_fore",
    "cast>\n<parameter=city>\nTrom",
    "sø\n</parameter>\n<parameter=days>\n3\n</para",
    "meter>\n</function>\n</tool_call>",
];

fn main() {
    let lexicon = Lexicon::from(Format::named("qwen3_coder").expect("it is built in"));
    let schema = json!({"type": "object", "properties": {"city": {"type": "string"}, "days": {"type": "integer"}}});
    let mut options = Options::default();
    options.tools = [Tool::new("get_forecast", schema)].into();

    let mut show = |event: Event| match event.kind {
        EventKind::Start(Block::Reasoning) => print!("reasoning: "),
        EventKind::Start(Block::Content) => print!("content: "),
        EventKind::Start(Block::Call(name)) => print!("call to {name}: "),
        EventKind::Reasoning(text) | EventKind::Content(text) | EventKind::Arguments(text) => {
            print!("{text}")
        }
        EventKind::End(status) => println!(" ({})", status.as_str()),
        _ => {}
    };
    let mut decoder = Decoder::new(&lexicon, &options, PROMPT);
    for chunk in CHUNKS {
        decoder.push_text(chunk, &mut show);
    }
    let outcome = decoder.finish(Finish::Stop, &mut show);
    println!("finish_reason: {}", outcome.reason.as_str());
}
