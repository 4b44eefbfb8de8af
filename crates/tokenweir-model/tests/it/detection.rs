//! Finding a format: each way of finding, on small templates whose markers no real model has unless it is the point.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tokenweir_core::{Call, Decoder, Finish, Format, Lexicon, Options, Output, Tool};
use tokenweir_model::{
    ChatTemplate, Checkpoint, Detection, LoadOptions, Model, ReasoningParser, ToolCallParser,
};

use crate::fixtures::checkpoint;
use crate::requests::conversation;
use crate::shorthand::template;

const OPENING: &str = "<|turn|>assistant\n";
const THINKS: &str =
    "{% if m.reasoning_content %}<think>\n{{ m.reasoning_content }}\n</think>\n\n{% endif %}";
const MULLS: &str = "{% if m.reasoning_content %}<mull>{{ m.reasoning_content }}</mull>{% endif %}";
const HERMES: &str = "<tool_call>\n{\"name\": \"NAME\", \"arguments\": JSON}\n</tool_call>";
const CODER: &str = "<tool_call>\n<function=NAME>\nEACH<parameter=KEY>\nRAW\n</parameter>\nDONE</function>\n</tool_call>";
const USES: &str = "<use NAME>JSON</use>";

/// A template that writes reasoning, then text, then each call.
fn with_calls(reasoning: &str, call: &str) -> String {
    template(&format!("{reasoning}TEXTLOOP{call}DONE"))
}

fn compiled(source: &str) -> ChatTemplate {
    ChatTemplate::new(
        source,
        &BTreeMap::from([("eos_token".to_owned(), "<|done|>".to_owned())]),
    )
    .unwrap()
}

fn detect(source: &str) -> Detection {
    Detection::of_template(&compiled(source), &LoadOptions::default())
}

fn schema() -> Value {
    let floors = json!({"type": "array", "items": {"type": "integer"}});
    json!({"type": "object", "properties": {"city": {"type": "string"}, "code": {"type": "string"}, "floors": floors}})
}

fn decode(format: &Format, prompt: &str, text: &str) -> Output {
    let mut options = Options::default();
    options.tools = ["book", "get-time"]
        .map(|name| Tool::new(name, schema()))
        .into();
    let lexicon = Lexicon::from(format.clone());
    let (mut decoder, mut output) = (Decoder::new(&lexicon, &options, prompt), Output::default());
    text.split_inclusive(|_| true)
        .for_each(|piece| decoder.push_text(piece, &mut output));
    decoder.finish(Finish::Stop, &mut output);
    output
}

fn meaning(output: &Output) -> Value {
    let call = |call: &Call| {
        json!([
            call.name,
            serde_json::from_str::<Value>(&call.arguments).unwrap()
        ])
    };
    json!([
        output.reasoning,
        output.content,
        Vec::from_iter(output.calls.iter().map(call))
    ])
}

/// Has the template write a turn that is none of the probes, and reads it by the format that was found.
fn assert_reads_back(source: &str, format: &Format) {
    let arguments = json!({"city": "São \"Paulo\"", "code": "007", "floors": [4, 5]});
    let calls = [("book", arguments), ("get-time", json!({}))];
    let past = |(name, arguments): &(&str, Value)| json!({"id": "abcdefghi", "type": "function", "function": {"name": name, "arguments": arguments.to_string()}});
    let reasoning = if source.contains("reasoning_content") {
        "Two things."
    } else {
        ""
    };
    let turn = json!({"role": "assistant", "content": "One moment.", "reasoning_content": reasoning,
                      "tool_calls": Vec::from_iter(calls.iter().map(past))});
    let request = conversation(&json!({"messages": [{"role": "user", "content": "Go"}, turn]}));
    let transcript = compiled(source).render(&request).unwrap();
    let text = transcript
        .split_once(OPENING)
        .unwrap()
        .1
        .split_once("<|done|>")
        .unwrap()
        .0;
    let expected = json!([reasoning, "One moment.", calls]);
    assert_eq!(
        meaning(&decode(format, OPENING, text)),
        expected,
        "{text}\n{}",
        format.source()
    );
}

#[test]
fn a_known_format_keeps_its_name_and_takes_the_templates_own_tokens() {
    let unpadded = CODER.replace("\nRAW\n", "RAW");
    for (reasoning, call, name) in [
        (THINKS, HERMES, "qwen3"),
        (THINKS, CODER, "qwen3_coder"),
        (THINKS, &unpadded, "mimo"),
        (MULLS, CODER, "qwen3_coder"),
    ] {
        let source = with_calls(reasoning, call);
        let format = detect(&source).format().clone();
        assert_eq!(format.name(), name);
        assert_eq!(
            (format.end_tokens(), format.turn_tokens()),
            (&["<|done|>".to_owned()][..], &["<|turn|>".to_owned()][..])
        );
        assert_eq!(format.source().contains("<think>"), reasoning == THINKS);
        assert_reads_back(&source, &format);
    }
}

#[test]
fn reasoning_that_nothing_mentions_is_not_invented() {
    assert!(!detect(&with_calls("", CODER)).format().has_reasoning());
}

#[test]
fn the_templates_way_to_write_a_call_comes_first() {
    let mut output = Output::default();
    output.calls = vec![Call::new("f", "{}")];
    for (turn, name, written) in [
        (
            "LOOP[TOOL_CALLS]NAME[CALL_ID]{{ c.id }}[ARGS]JSONDONE",
            "mistral",
            "[TOOL_CALLS]f[CALL_ID]call00000[ARGS]{}",
        ),
        (
            "LOOP<|action_start|><|plugin|>\n{\"name\": \"NAME\", \"arguments\": JSON}<|action_end|>DONE",
            "internlm",
            "<|action_start|><|plugin|>\n{\"name\": \"f\", \"arguments\": {}}<|action_end|>",
        ),
    ] {
        let detection = detect(&template(&format!("TEXT{turn}")));
        assert_eq!(
            (
                detection.format().name(),
                detection.format().write(&output).as_str()
            ),
            (name, written)
        );
    }
}

#[test]
fn a_suffix_is_filled_in() {
    let call = "<tool_calls:v2>LOOP<tool_call:v2>NAMEEACH<arg_key:v2>KEY</arg_key:v2><arg_value:v2>RAW</arg_value:v2>DONE\
                </tool_call:v2>DONE</tool_calls:v2>";
    let format = detect(&template(&format!("TEXTSOME{call}END")))
        .format()
        .clone();
    assert_eq!(format.name(), "hy_v4");
    assert!(
        format.source().contains("<tool_call:v2>{call}") && !format.source().contains("suffix}")
    );
}

#[test]
fn an_opener_in_the_instructions_is_enough() {
    let source = template("TEXT").replace(
        "system\n",
        "system\nAnswer with <|tool_call|> and a list of calls. ",
    );
    let format = detect(&source).format().clone();
    let output = decode(
        &format,
        OPENING,
        r#"<|tool_call|>[{"name": "book", "arguments": {}}]"#,
    );
    assert_eq!(
        (format.name(), meaning(&output)),
        ("granite", json!(["", "", [["book", {}]]]))
    );
}

#[test]
fn every_shape_is_inferred_from_made_up_markers() {
    let shapes = [
        r#"LOOP⟦do⟧{"tool": "NAME", "input": JSON}⟦/do⟧DONE"#,
        r#"SOME<|acts|>[LOOPCOMMA{"n": {{ loop.index0 }}, "input": JSON, "tool": "NAME"}DONE]<|stop|>END"#,
        r#"SOME<acts>[LOOPCOMMA{"NAME": JSON}DONE]</acts>END"#,
        "SOME[DO]LOOP[ONE]NAME[WITH]JSON[/ONE]DONE[/DO]END",
        "LOOP\nAction: NAME\nAction Input: JSONDONE",
        "LOOP<use NAME>JSON</use>DONE",
        "LOOP<act>\n<run=NAME>\nEACH<with=KEY>\nRAW\n</with>\nDONE</run>\n</act>DONE",
        r#"LOOP<run tool="NAME">EACH<in id="KEY" is="{{ 'string' if v is string else 'array' }}">RAW</in>DONE</run>DONE"#,
        "LOOP@@do@@NAMEEACH@@k@@KEY@@v@@RAW@@x@@DONE@@did@@DONE",
        "LOOP<run NAME>EACH<KEY>RAW</KEY>DONE</run>DONE",
        "LOOP<do>NAME{{ '{' }}EACHCOMMAKEY:{{ '<q>' ~ v ~ '<q>' if v is string else v | tojson }}DONE}</do>DONE",
        "SOME<|py|>[LOOPCOMMANAME(EACHCOMMAKEY={{ v | tojson }}DONE)DONE]<|yp|>END",
    ];
    for shape in shapes {
        let source = template(&format!("{MULLS}TEXT{shape}"));
        let detection = detect(&source);
        assert_eq!(
            (detection.format().name(), detection.notes()),
            ("inferred", &[][..]),
            "{shape}"
        );
        assert_reads_back(&source, detection.format());
    }
}

#[test]
fn messages_with_headers_are_inferred() {
    let next = "<|over|><|turn|>{{ 'assistant\\n' }}";
    let source = template(&format!(
        "{{% if m.reasoning_content %}}for=me<|says|>{{{{ m.reasoning_content }}}}{next}END\
         {{% if m.content %}}for=you<|says|>TEXTSOME{next}ENDEND\
         LOOP{{% if not loop.first %}}{next}ENDfor=NAME<|says|>JSONDONE"
    ));
    let format = detect(&source).format().clone();
    assert!(
        format.source().contains("[messages]"),
        "{}",
        format.source()
    );
    assert_reads_back(&source, &format);
}

#[test]
fn reasoning_that_the_history_drops_is_found_from_the_prompt() {
    let source = template(&format!(
        "{{{{ (m.content or '').split('[OUT]')[-1] }}}}LOOP{USES}DONE"
    ))
    .replace("'assistant\\n'", "'assistant\\n[IN]'");
    let output = decode(
        detect(&source).format(),
        "<|turn|>assistant\n[IN]",
        "Hm.[OUT]Yes.",
    );
    assert_eq!(meaning(&output), json!(["Hm.", "Yes.", []]));
}

#[test]
fn a_wrapper_and_padding_are_no_part_of_the_answer() {
    for (turn, text) in [
        ("<say>TEXT</say>", "<say>Hi</say>"),
        ("{{ ' ' }}TEXT", " Hi"),
    ] {
        assert_eq!(
            decode(detect(&template(turn)).format(), OPENING, text).content,
            "Hi"
        );
    }
}

#[test]
fn ids_that_hold_the_name_get_their_shape() {
    let format = detect(&with_calls("", "<|do|>{{ c.id }}<|with|>JSON<|did|>"))
        .format()
        .clone();
    assert_eq!(
        format.history_call_id("call_1", "book", 3),
        "functions.book:3"
    );
}

#[test]
fn tools_are_refused_with_the_remedy() {
    assert!(
        detect(&template("TEXT"))
            .tools_problem()
            .unwrap()
            .contains("--format")
    );
    let blind = detect(&with_calls("", HERMES).replace("{{ tools | tojson }}", ""));
    assert_eq!(blind.tools_problem(), None, "its tools are described");
    assert_eq!(detect(&with_calls("", HERMES)).tools_problem(), None);
}

fn described(source: String, calls: Value) -> Detection {
    let fields = json!({"thinking": {"open": "<mull>", "close": "</mull>"}, "content": {"close": "<|done|>"}, "tool_calls": calls});
    let config = json!({"response_template": {"start_anchor": OPENING, "fields": fields}});
    let folder = checkpoint(&[
        ("chat_template.jinja", source),
        ("tokenizer_config.json", config.to_string()),
    ]);
    Model::load(
        &Checkpoint::open(folder.path()).unwrap(),
        &LoadOptions::default(),
    )
    .unwrap()
    .detection()
    .clone()
}

#[test]
fn a_response_template_decodes() {
    let each = json!({"function": {"name": "{tool}", "arguments": "{input}"}});
    let tags = json!({"tag_pattern": r"<in (?P<key>\w+)>\s*(?P<value>.*?)\s*</in>"});
    for (calls, text) in [
        (
            json!({"open_pattern": r"<use (?P<name>[\w.-]+)>", "content": "json"}),
            r#"<use book>{"code": "7"}</use>"#,
        ),
        (
            json!({"open": "<use>", "content": "json"}),
            r#"<use>{"name": "book", "arguments": {"code": "7"}}</use>"#,
        ),
        (
            json!({"open": ["<do>", "<use>"], "content": "json", "transform_each": true, "transform": each}),
            r#"<use>[{"tool": "book", "input": {"code": "7"}}]</use>"#,
        ),
        (
            json!({"open": "<use>", "content": "python-call-list"}),
            "<use>[book(code='7')]</use>",
        ),
        (
            json!({"open_pattern": r"\n?<use>(?P<name>\w+)\s*", "content": "xml-inline", "content_args": tags}),
            "<use>book\n<in code>\n7\n</in></use>",
        ),
    ] {
        let mut calls = calls;
        calls["close_pattern"] = r"</use>\s*".into();
        let detection = described(template("TEXT"), calls);
        assert_eq!(
            (detection.format().name(), detection.notes()),
            ("response_template", &[][..])
        );
        let output = decode(
            detection.format(),
            "<|turn|>assistant\n<mull>",
            &format!("Hm.</mull>Wait.{text}"),
        );
        assert_eq!(
            meaning(&output),
            json!(["Hm.", "Wait.", [["book", {"code": "7"}]]]),
            "{text}"
        );
    }
}

#[test]
fn a_response_template_that_cannot_be_used_falls_through_with_a_note() {
    for (calls, why) in [
        (
            json!({"open_pattern": r"(?=.*</use>)<use (?P<name>\w+)>", "content": "json"}),
            "more than markers",
        ),
        (
            json!({"open_pattern": r"<use (?P<name>\w+)>", "content": "kv-lines"}),
            "kv-lines",
        ),
        (
            json!({"open": "<other>", "close": "</other>", "content": "json"}),
            "misreads",
        ),
        (json!({"open": 7}), "not used"),
    ] {
        let source = with_calls(MULLS, USES);
        let detection = described(source.clone(), calls);
        assert!(
            detection.notes()[0].contains(why),
            "{:?}",
            detection.notes()
        );
        assert_reads_back(&source, detection.format());
    }
}

#[test]
fn each_parser_flag_sets_its_own_half() {
    let found = |calls: &str, reasoning: &str| {
        let mut options = LoadOptions::default();
        (options.tool_call_parser, options.reasoning_parser) =
            (calls.parse().unwrap(), reasoning.parse().unwrap());
        let detection = Detection::of_template(&compiled(&with_calls(MULLS, HERMES)), &options);
        let call = r#"<tool_call>{"name": "book"}</tool_call>"#;
        let read = |thought: &str| {
            meaning(&decode(
                detection.format(),
                OPENING,
                &format!("{thought}{call}"),
            ))
        };
        [read("<mull>a</mull>"), read("◁think▷a◁/think▷")]
    };
    let (reasoned, text) = (json!(["a", "", [["book", {}]]]), |text| {
        json!(["", text, [["book", {}]]])
    });
    assert_eq!(
        found("qwen25", "hf"),
        [reasoned.clone(), text("◁think▷a◁/think▷")]
    );
    assert_eq!(found("hf", "kimi"), [text("<mull>a</mull>"), reasoned]);
    assert_eq!(
        found("hermes", "passthrough"),
        [text("<mull>a</mull>"), text("◁think▷a◁/think▷")]
    );
}

/// The names are those of vLLM 0.35 and SGLang 1.0.1.
#[test]
fn the_parser_names_of_vllm_and_sglang_are_taken() {
    let names: BTreeMap<String, String> =
        serde_json::from_str(include_str!("../data/parser_names.json")).unwrap();
    let unknown_calls = names["tool_call"]
        .split(' ')
        .filter(|name| name.parse::<ToolCallParser>().is_err());
    let unknown_reasoning = names["reasoning"]
        .split(' ')
        .filter(|name| name.parse::<ReasoningParser>().is_err());
    assert_eq!(
        Vec::from_iter(unknown_calls.chain(unknown_reasoning)),
        [""; 0]
    );
    assert!(
        "hermes"
            .parse::<ReasoningParser>()
            .unwrap_err()
            .to_string()
            .contains("deepseek_r1")
    );
}
