//! Where the decoder says that it is.

use tokenweir_core::{Decoder, Lexicon, Output, Position};

use crate::trace::{format, with_tools};

#[test]
fn the_decoder_knows_where_it_is() {
    use Position::*;
    let (think, assistant) = ("<think>\n", "<|start|>assistant");
    let call = r#"<tool_call>{"name": "ping", "arguments": {}}"#;
    let cases = [
        ("qwen3", "", "\n", Start, None),
        ("qwen3", think, "", Reasoning, Some(0)),
        ("qwen3", think, "A line.\n", Reasoning, Some(0)),
        ("qwen3", think, "A</thi", Undecided, Some(0)),
        ("qwen3", think, "A</think>\n", AfterReasoning, None),
        ("qwen3", "<think></think>", "", AfterReasoning, None),
        ("qwen3", think, "A</think>B", Content, None),
        ("qwen3", "", "{\"na", Undecided, None),
        ("qwen3", "", "A<tool_call>", Undecided, None),
        ("qwen3", "", call, Call, None),
        (
            "qwen3",
            "",
            &format!("{call}</tool_call>A"),
            AfterCall,
            None,
        ),
        ("mistral", "", "<think>A", Reasoning, Some(1)),
        ("cohere_command3", "<|START_TEXT|>", "", Content, Some(1)),
        ("harmony", assistant, "", Start, None),
        ("harmony", assistant, "<|channel|>ana", Header, None),
        (
            "muse",
            assistant,
            " to=developer<|message|>A",
            Reasoning,
            Some(1),
        ),
        (
            "harmony",
            "",
            "<|channel|>final<|message|>",
            Content,
            Some(0),
        ),
        (
            "harmony",
            "",
            "<|channel|>analysis<|message|>A<|end|>",
            Header,
            None,
        ),
    ];
    for (name, prompt, text, position, pattern) in cases {
        let mut decoder = Decoder::new(&Lexicon::from(format(name)), &with_tools(), prompt);
        decoder.push_text(text, &mut Output::default());
        assert_eq!(
            (decoder.position(), decoder.open_pattern()),
            (position, pattern),
            "{name}: {prompt:?} {text:?}"
        );
    }
}
