//! Each mend, on a template that needs it and on one that does not.

use serde_json::{Value, json};
use tokenweir_core::{Decoder, Finish, Format, Lexicon, Options, Output, Tool};
use tokenweir_model::HistoryMend::{self, *};
use tokenweir_model::{ChatTemplate, Conversation};

use crate::fixtures::{checkpoint, compile, load, template_source};
use crate::requests::{calls, conversation, result, say};

fn template(name: &str) -> ChatTemplate {
    compile(&template_source(name))
}

/// Checks that the prompt has this text, and that these were its mends.
#[track_caller]
fn check(name: &str, request: &Value, text: &str, expected: &[HistoryMend]) {
    let rendered = template(name).render_with_mends(&conversation(request));
    let (prompt, mends) = rendered.unwrap();
    assert!(prompt.contains(text), "{prompt}");
    assert_eq!(mends, expected, "{prompt}");
}

fn two_calls() -> Value {
    let mut turn = calls(&[["x", "f", r#"{"n": 1}"#], ["y", "g", r#"{"n": 2}"#]]);
    turn["reasoning_content"].take();
    turn
}

fn tool(parameters: Value) -> Value {
    let function = json!({"name": "f", "description": "Finds.", "parameters": parameters});
    json!({"type": "function", "function": function})
}

fn offering(parameters: Value) -> Value {
    json!({"messages": [say("system", "Rules"), say("user", "Go")], "tools": [tool(parameters)]})
}

#[test]
fn results_are_ordered_unless_the_template_shows_ids() {
    let request =
        json!({"messages": [say("user", "Go"), two_calls(), result("y", "Y"), result("x", "X")]});
    let ordered = "tool X<|close|><|open|>tool Y";
    check("lenient", &request, ordered, &[ResultsOrdered]);
    check("counting", &request, "[result y]Y[result x]X", &[]);
}

#[test]
fn results_without_ids_go_by_name_and_then_by_order() {
    let named = json!({"role": "tool", "name": "g", "content": "Y"});
    let request = json!({"messages": [say("user", "Go"), two_calls(), named, say("tool", "X")]});
    check("counting", &request, "[result y]Y[result x]X", &[]);
}

#[test]
fn results_join_calls_that_came_in_several_messages() {
    let (first, second) = (calls(&[["x", "f", "{}"]]), calls(&[["y", "g", "{}"]]));
    let talk = say("assistant", "Wait");
    let request = json!({"messages": [say("user", "Go"), first, second, talk, result("x", "X"), result("y", "Y")]});
    let expected = "f</call><|close|><|open|>tool X<|close|><|open|>assistant Wait<|close|>\
                    <|open|>assistant <think>Hm.</think><call>g</call><|close|><|open|>tool Y";
    check("lenient", &request, expected, &[ResultsOrdered]);
}

#[test]
fn a_call_gets_a_result_where_it_is_needed() {
    let half = json!({"messages": [say("user", "Go"), two_calls(), result("y", "Y")]});
    let expected = "tool [This call returned no result.]<|close|><|open|>tool Y";
    check("lenient", &half, expected, &[ResultAdded]);

    let stopped = json!({"messages": [say("user", "Go"), two_calls(), say("user", "Stop")]});
    check(
        "lenient",
        &stopped,
        "</call><|close|><|open|>user Stop",
        &[],
    );
    let expected = "[result y][This call returned no result.]\n\nStop";
    check(
        "counting",
        &stopped,
        expected,
        &[ResultAdded, MessagesJoined],
    );
}

#[test]
fn a_stray_result_becomes_text_where_it_would_mislead_or_fail() {
    let orphan = json!({"messages": [result("x", "X")]});
    check("lenient", &orphan, "<|open|>tool X", &[]);
    let quoted = "[user][Result of a tool call]\nX";
    check("counting", &orphan, quoted, &[ResultQuoted]);

    let late = json!({"messages": [
        say("user", "Go"), two_calls(), say("user", "Stop"), say("assistant", "Fine"), result("y", "Y"),
    ]});
    let quoted = "user [Result of the earlier call g {\"n\": 2}]\nY";
    check("lenient", &late, quoted, &[ResultQuoted]);
}

#[test]
fn a_template_without_calls_or_results_gets_them_as_text() {
    let request =
        json!({"messages": [say("user", "Go"), two_calls(), result("x", "X"), result("y", "Y")]});
    let expected = "assistant {\"name\": \"f\", \"arguments\": {\"n\": 1}}\n{\"name\": \"g\", \"arguments\": {\"n\": 2}}\
                    <|close|><|open|>user [Result of f]\nX\n\n[Result of g]\nY";
    let mends = [ResultsAsUser, CallsWrittenOut, MessagesJoined];
    check("bare", &request, expected, &mends);
}

#[test]
fn integers_in_arguments_keep_all_their_digits() {
    let rendered = |source: &str, arguments: &str| {
        let request = json!({"messages": [say("user", "Go"), calls(&[["x", "f", arguments]]), result("x", "X")]});
        compile(source).render(&conversation(&request)).unwrap()
    };
    let showing = |arguments: &str| {
        let each_call = "{% for message in messages %}{{ message.content }}{% for call in message.tool_calls %}";
        let expression = arguments.replace("ARGUMENTS", "call.function.arguments");
        [
            each_call,
            "{{ call.function.name }}",
            &expression,
            "{% endfor %}{% endfor %}",
        ]
        .concat()
    };
    let max_of_256_bits =
        "115792089237316195423570985008687907853269984665640564039457584007913129639935";
    for digits in [
        "25000000000000000001",
        "-9223372036854775809",
        max_of_256_bits,
    ] {
        let arguments =
            r#"{"wei":N,"all":[-7,1.50,1E30,{"n":N}],"q\"1":"2\\","ok":true}"#.replace('N', digits);
        // As Python writes them.
        let as_json = r#"{"wei": N, "all": [-7, 1.5, 1e+30, {"n": N}], "q\"1": "2\\", "ok": true}"#;
        for (source, expected) in [
            (showing("{{ ARGUMENTS | tojson }}"), as_json),
            (
                showing("{{ ('' + ARGUMENTS) | from_json | tojson }}"),
                as_json,
            ),
            (template_source("bare"), as_json),
            (
                showing("{% for key, value in ARGUMENTS | items %}={{ value }}{% endfor %}"),
                "=N=[-7, 1.5, 1e+30, {'n': N}]",
            ),
        ] {
            let prompt = rendered(&source, &arguments);
            assert!(
                prompt.contains(&expected.replace('N', digits)),
                "{source}: {prompt}"
            );
        }
    }
}

#[test]
fn turns_are_added_where_the_template_insists() {
    let greeting = json!({"messages": [say("assistant", "Hello"), say("user", "Go")]});
    check("typed", &greeting, "assistant Hello", &[]);
    let opened = "[user]Begin.[assistant]Hello";
    check("counting", &greeting, opened, &[TurnAdded]);

    let alone = json!({"messages": [say("system", "Rules")]});
    check("typed", &alone, "user Begin.", &[TurnAdded]);

    let (call, answer) = (calls(&[["x", "f", "{}"]]), say("assistant", "Hm"));
    let resumed = json!({"messages": [say("user", "Go"), answer, call, result("x", "X")]});
    let prompted = "Hm[user]Continue.[call x]";
    check("counting", &resumed, prompted, &[TurnAdded]);

    let no_system = json!({"messages": [say("user", "Go")], "tools": [tool(json!({}))]});
    check("typed", &no_system, "// Finds.", &[TurnAdded]);
}

#[test]
fn an_empty_message_gets_a_note_where_it_would_be_refused() {
    let request =
        json!({"messages": [say("user", "Go"), say("assistant", ""), say("user", "Well?")]});
    check("lenient", &request, "assistant <|close|>", &[]);
    check("bare", &request, "assistant [empty]", &[EmptyMessageFilled]);
}

#[test]
fn references_and_optional_types_are_resolved_where_they_would_be_lost() {
    let owner = json!({"anyOf": [{"type": "string"}, {"type": "null"}], "default": null});
    let filter = json!({"type": "object", "properties": {"owner": owner, "age": {"type": ["integer", "null"]}}});
    let request = offering(
        json!({"type": "object", "properties": {"by": {"$ref": "#/$defs/Filter"}}, "$defs": {"Filter": filter}}),
    );
    let expected = "f(by:(owner:string;age:integer;);) // Finds.<|close|>";
    let mends = [RefsInlined, OptionalsUnwrapped];
    check("typed", &request, expected, &mends);
    check("lenient", &request, "#/$defs/Filter", &[]);
}

#[test]
fn what_no_rewriting_would_show_goes_into_the_description() {
    let text = json!({"type": "string"});
    let request =
        offering(json!({"type": "object", "properties": {"a": text, "description": text}}));
    let expected = r#"f(a:string;) // Finds.
The JSON Schema of the arguments includes: {"type":"object","properties":{"description":{"type":"string"}}}"#;
    check("typed", &request, expected, &[SchemaDescribed]);
}

#[test]
fn recursive_and_exploding_references_stay_small_and_whole() {
    let node = |next: usize| {
        let next = json!({"$ref": format!("#/$defs/n{}", next % 200)});
        json!({"type": "object", "properties": {"left": next, "right": next, "root": {"$ref": "#"}}})
    };
    let mut schema = node(0);
    schema["$defs"] = Value::from_iter((0..200).map(|n| (format!("n{n}"), node(n + 1))));
    let request = conversation(&offering(schema.clone()));
    let prompt = template("typed").render(&request).unwrap();
    assert!(prompt.contains(&schema["$defs"].to_string()));
    assert!(prompt.len() < 16 * schema.to_string().len());
}

#[test]
fn tools_that_the_template_fails_on_are_completed_or_described() {
    let bare_tool = json!({"type": "function", "function": {"name": "f"}});
    let request = json!({"messages": [say("user", "Go")], "tools": [bare_tool]});
    check("strict", &request, "f: \n", &[SchemasCompleted]);

    let picky = "{% if tools and tools | length > 1 %}{{ raise_exception('One tool') }}{% endif %}";
    let template = compile(&format!("{picky}{}", template_source("lenient")));
    let request = json!({"messages": [say("user", "Go")], "tools": [bare_tool, bare_tool]});
    let (prompt, mends) = template.render_with_mends(&conversation(&request)).unwrap();
    assert!(prompt.contains("{\"name\":\"f\"}\n{\"name\":\"f\"}"));
    assert_eq!(mends, [ToolsDescribed]);
}

#[test]
fn a_refusal_that_no_probe_foresaw_flattens_the_conversation() {
    let picky = "{% for m in messages if m.name == 'odd' and m.role == 'tool' %}{{ raise_exception('No') }}{% endfor %}";
    let template = compile(&format!("{picky}{}", template_source("lenient")));
    let odd = json!({"role": "tool", "name": "odd", "content": "X"});
    let request = conversation(&json!({"messages": [say("user", "Go"), odd]}));
    let (prompt, mends) = template.render_with_mends(&request).unwrap();
    assert!(prompt.contains("user Go\n\n[Result of odd]\nX"), "{prompt}");
    assert!(mends.contains(&Flattened));
}

#[test]
fn the_decoder_reads_the_described_syntax_and_written_calls_of_every_format() {
    let mut template = template("bare");
    let text = json!({"type": "string"});
    let schema = json!({"type": "object", "properties": {"argument_name": text}});
    let turn = calls(&[["x", "tool_name", r#"{"argument_name":"value"}"#]]);
    let request = json!({"messages": [say("user", "Go"), turn, result("x", "X")], "tools": [tool(json!({}))]});
    let mut options = Options::default();
    options.tools = [Tool::new("tool_name", schema)].into();
    for format in Format::all().iter().filter(|format| format.has_calls()) {
        template.set_format(format);
        let prompt = template.render(&conversation(&request)).unwrap();
        let (_, rest) = prompt.split_once("wait for its result:\n\n").unwrap();
        let (example, rest) = rest
            .split_once("\n\nGo<|close|><|open|>assistant ")
            .unwrap();
        let (written, _) = rest.split_once("<|close|><|open|>user [Result").unwrap();
        assert_eq!(written, example);

        let lexicon = Lexicon::from(format.clone());
        let (mut decoder, mut output) = (Decoder::new(&lexicon, &options, ""), Output::default());
        decoder.push_text(example, &mut output);
        decoder.finish(Finish::Stop, &mut output);
        let read = output.calls.iter();
        let read = read.map(|call| json!([call.name, call.arguments.replace(' ', "")]));
        let expected = json!([["tool_name", r#"{"argument_name":"value"}"#]]);
        assert_eq!(Value::from_iter(read), expected, "{}", format.name());
    }
}

#[test]
fn an_added_tool_is_shown_where_it_stands() {
    let mut adding = say("system", "More");
    adding["tools"] = json!([tool(json!({}))]);
    let request = json!({"messages": [say("user", "Go"), adding]});
    let described = "system More\n\nYou can call these tools from now on.";
    check("lenient", &request, described, &[AddedToolsDescribed]);

    let reading = compile(
        "{% for m in messages %}[{{ m.role }}]{{ m.content }}{{ m.tools | tojson if m.tools }}{% endfor %}[assistant]",
    );
    let (prompt, mends) = reading.render_with_mends(&conversation(&request)).unwrap();
    assert!(prompt.starts_with(r#"[user]Go[system]More[system][{"type": "function""#));
    assert_eq!(mends, []);
}

#[test]
fn reasoning_is_continued_whether_or_not_the_template_shows_it() {
    let thinking = json!({"role": "assistant", "content": "", "reasoning_content": "Six sevens"});
    let request =
        json!({"messages": [say("user", "Go"), thinking], "continue_final_message": true});
    let bare = template_source("bare");
    let unthinking = bare.replace(
        "}} {{",
        "}} {{ '<think></think>' if loop.index is even }}{{",
    );
    assert_ne!(unthinking, bare);
    let sources = [
        (template_source("lenient"), "<think>"),
        (bare, "<think>\n"),
        (unthinking, "<think>\n"),
    ];
    for (source, end) in sources {
        let mut template = compile(&source);
        template.set_format(&Format::named("qwen3").unwrap());
        let prompt = template.render(&conversation(&request)).unwrap();
        let expected = format!("<|open|>user Go<|close|><|open|>assistant {end}Six sevens");
        assert_eq!(prompt, expected);
    }
}

#[test]
fn a_template_says_which_mends_it_needs() {
    let needed = template("counting").needed_mends();
    assert!(needed.contains(&TurnAdded) && needed.contains(&ResultAdded));
    assert!(!needed.contains(&CallsWrittenOut) && !needed.contains(&RefsInlined));
}

#[test]
fn truncation_keeps_calls_with_results_and_moves_in_steps() {
    let folder = checkpoint(&[("chat_template.jinja", template_source("lenient"))]);
    let model = load(folder.path());
    let mut adding = say("system", "More");
    adding["tools"] = json!([tool(json!({}))]);
    let mut messages = vec![say("system", "Rules"), say("user", "The task"), adding];
    let (mut previous, mut broken_prefixes) = (String::new(), 0);
    for turn in 0..100 {
        let (id, text) = (format!("c{turn}"), format!("R{turn}. {}", "-".repeat(100)));
        messages.extend([calls(&[[&id, &id, "{}"]]), result(&id, &text)]);
        let mut request: Conversation = conversation(&json!({"messages": messages}));
        let whole = model.prompt_within("", &request, 6000).unwrap();
        request.may_truncate = true;
        let prompt = model.prompt_within("", &request, 6000).unwrap();

        assert!(prompt.ids.len() <= 6000);
        assert_eq!(prompt.mends.contains(&Truncated), whole.ids.len() > 6000);
        for kept in ["Rules", "The task", "Finds.", &text] {
            assert!(prompt.text.contains(kept), "{kept}");
        }
        for earlier in 0..turn {
            let has_call = prompt.text.contains(&format!("<call>c{earlier}</call>"));
            assert_eq!(has_call, prompt.text.contains(&format!("R{earlier}. ")));
        }
        broken_prefixes += usize::from(!prompt.text.starts_with(&previous));
        previous = prompt.text;
    }
    assert!((2..15).contains(&broken_prefixes), "{broken_prefixes}");
}
