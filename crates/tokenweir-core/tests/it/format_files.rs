//! Loading format files.

use std::collections::BTreeSet;

use tokenweir_core::{Call, Finish, Format, Output};

use crate::trace::{decode, format, with_tools};

#[test]
fn no_two_formats_share_a_name_or_alias() {
    let names: Vec<_> = Format::all()
        .iter()
        .flat_map(|format| {
            format
                .aliases()
                .iter()
                .map(String::as_str)
                .chain([format.name()])
        })
        .collect();
    assert_eq!(names.iter().collect::<BTreeSet<_>>().len(), names.len());
    assert_eq!(format("gpt-oss").name(), "harmony");
}

#[test]
fn a_mistake_is_reported_with_its_line() {
    let mistakes = [
        ("reasonning = 'x'", "line 2: unknown field `reasonning`"),
        (
            "reasoning = 3",
            "line 2: invalid type: integer `3`, expected a string or a list of strings",
        ),
        (
            "\nreasoning = '<a>{txt}</a>'",
            "line 3: `reasoning` cannot have {txt}; it takes {text}",
        ),
        (
            "reasoning = '<a>{text}'",
            "line 2: `reasoning` needs a closing marker",
        ),
        (
            "[[calls]]\nwrapper = '<a></a>'\ncall = '{name}{arguments}'",
            "line 3: `wrapper` needs {call}",
        ),
        (
            "[[calls]]\n\ncall = '<a>{arguments}'",
            "line 4: `call` needs {name}",
        ),
        (
            "[[calls]]\ncall = '<a>{arguments}<b>{name}'",
            "line 3: `call` needs {name} before {arguments}",
        ),
        (
            "[[calls]]\ncall = '{name}{arguments}'\nargument = '<k>{key}<v>{value}'",
            "line 4: `argument` needs a marker",
        ),
        (
            "[[calls]]\ncall = '{name}{arguments}'\nsyntax = 'yaml'",
            "line 4: unknown variant `yaml`",
        ),
        ("[[calls]]\nwrapper = '<a>{call}", "line 3: "),
        (
            "[messages]\nstart = '<a>'\nbody = '<b>'\nline_headers = true\nrecipient = '{name}'",
            "line 4: with `line_headers`, no `body`",
        ),
    ];
    for (text, expected) in mistakes {
        let error = Format::parse(&format!("name = 'mine'\n{text}\n"))
            .unwrap_err()
            .to_string();
        assert!(error.starts_with(expected), "{error}");
    }
}

#[test]
fn a_file_saved_on_windows_reads_like_a_clean_one() {
    let source = "name = 'mine'\n\n[[calls]]\ncall = '<f {name}>{arguments}</f>'\nargument = '''<k {key}>\n{value}\n</k>'''\n";
    let saved = Format::parse(&format!("\u{feff}{}", source.replace('\n', "\r\n"))).unwrap();
    let trace = decode(
        &saved,
        &with_tools(),
        "",
        "<f save><k text>\nhi\n</k></f>",
        Finish::Stop,
    );
    assert_eq!(trace.output.calls[0].arguments, r#"{"text":"hi"}"#);
}

#[test]
fn markers_around_a_json_call_may_be_written_in_its_own_pattern() {
    let mine =
        Format::parse("name = 'mine'\n[[calls]]\ncall = '«go»{\"tool\": \"{name}\", \"input\": {arguments}}«/go»'")
            .unwrap();
    let output = decode(
        &mine,
        &with_tools(),
        "",
        r#"Now.«go»{"tool": "save", "input": {"a": 1}}«/go»"#,
        Finish::Stop,
    )
    .output;
    assert_eq!(
        (output.content.as_str(), output.calls[0].arguments.as_str()),
        ("Now.", r#"{"a": 1}"#)
    );
}

#[test]
fn ids_in_the_history_get_the_shape_that_the_model_needs() {
    assert_eq!(
        format("hermes").history_call_id("call_x", "ping", 3),
        "call_x"
    );
    let kimi = format("kimi_k2");
    assert_eq!(
        kimi.history_call_id("call_x", "ping", 3),
        "functions.ping:3"
    );
    assert_eq!(
        kimi.history_call_id("functions.ping:7", "ping", 3),
        "functions.ping:7"
    );
    let id = |given| format("mistral").history_call_id(given, "ping", 0);
    assert_eq!(id("Abc123xyz"), "Abc123xyz");
    assert_eq!((id("call_x").len(), id("call_x")), (9, id("call_x")));
    assert_ne!(id("call_x"), id("call_y"));
}

#[test]
fn a_header_may_end_in_any_character() {
    let source = "name = 'mine'\ncontent = 'say⟦go⟧{text}'\n[messages]\nstart = '⟦new⟧'\nbody = '⟦go⟧'\nrecipient = 'to={name}'";
    let trace = decode(
        &Format::parse(source).unwrap(),
        &with_tools(),
        "",
        "say⟦go⟧A⟦new⟧say⟦go⟧B",
        Finish::Stop,
    );
    assert_eq!(trace.output.content, "A\nB");
}

#[test]
fn a_recipient_makes_a_call_though_the_format_describes_none() {
    let source =
        "name = 'mine'\n[messages]\nstart = '<new>'\nbody = '<go>'\nrecipient = 'to={name}'";
    let trace = decode(
        &Format::parse(source).unwrap(),
        &with_tools(),
        "",
        "to=ping<go>{}",
        Finish::Stop,
    );
    assert_eq!(trace.output.calls, [Call::new("ping", "{}")]);
}

#[test]
fn a_name_is_read_whole_whatever_follows_its_hole() {
    for (head, written, name) in [
        (r#""{name}""#, r#""été""#, "été"),
        ("{name}{suffix}", "été", "été"),
        ("{name}{id}>", "éa>", "é"),
    ] {
        let format = Format::parse(&format!(
            "name = 'mine'\n[[calls]]\ncall = '<f>{head}{{arguments}}</f>'"
        ))
        .unwrap();
        let trace = decode(
            &format,
            &with_tools(),
            "",
            &format!("<f>{written}{{}}</f>"),
            Finish::Stop,
        );
        assert_eq!(trace.output.calls, [Call::new(name, "{}")], "{head}");
    }
}

#[test]
fn arguments_may_begin_with_any_of_their_tags() {
    let source = "name = 'mine'\n[[calls]]\ncall = '<f>{name} {arguments}</f>'\n\
        argument = ['<a {key}>{value}</a>', '<b {key}>{value}</a>']";
    let trace = decode(
        &Format::parse(source).unwrap(),
        &with_tools(),
        "",
        "<f>save <b path>x</a></f>",
        Finish::Stop,
    );
    assert_eq!(trace.output.calls, [Call::new("save", r#"{"path":"x"}"#)]);
}

#[test]
fn spaces_that_pad_a_value_are_no_part_of_it() {
    let source = "name = 'mine'\n[[calls]]\ncall = '<f>{name} {arguments}</f>'\nargument = '<a {key}> {value} </a>'";
    let text = "<f>save <a path> New York </a></f>";
    let trace = decode(
        &Format::parse(source).unwrap(),
        &with_tools(),
        "",
        text,
        Finish::Stop,
    );
    assert_eq!(
        trace.output.calls,
        [Call::new("save", r#"{"path":"New York"}"#)]
    );
}

#[test]
fn the_plain_format_is_found_by_its_name() {
    let trace = decode(
        &format("plain"),
        &with_tools(),
        "",
        "<tool_call>save",
        Finish::Stop,
    );
    assert_eq!(trace.output.content, "<tool_call>save");
}

/// A built-in format's file with the keys and holes of the first release.
fn with_old_spellings(source: &str) -> String {
    source
        .replace("{colon_suffix}", "{suffix}")
        .replace("{nine_char_id}", "{id}")
        .replace("nested_item_key =", "item =")
        .replace("line_headers = true\n", "")
}

#[test]
fn a_file_with_the_first_releases_spellings_means_the_same() {
    let mut respelled = Vec::new();
    for format in Format::all() {
        let old = Format::parse(&with_old_spellings(format.source())).unwrap();
        assert_eq!(old.spec(), format.spec());
        respelled.extend((old.source() != format.source()).then(|| format.name()));
    }
    assert_eq!(
        respelled,
        ["functionary", "hy_v3", "hy_v4", "minimax_m3", "mistral"]
    );
    assert_eq!(format("hy_v3").end_tokens(), ["<｜hy_eos{suffix}｜>"]);
}

#[test]
fn no_key_is_lost_when_a_format_is_written_out() {
    let odd = "name = ''\nend_tokens = \"<'\\\"\\u007f>\"\n[messages]\nstart = []\nrecipient = []";
    for format in Format::all().iter().chain([&Format::parse(odd).unwrap()]) {
        assert_eq!(format.spec().compile().unwrap().spec(), format.spec());
    }
}

#[test]
fn reasoning_can_be_ended_from_outside() {
    for format in Format::all() {
        let Some(end) = format.end_of_reasoning() else {
            assert!(!format.has_reasoning());
            continue;
        };
        let mut output = Output::default();
        output.reasoning = "Hm\0".to_owned();
        let written = format.write(&output);
        let cut_short = written.split('\0').next().unwrap();
        let text = [cut_short, &end, &format.start_of_answer(), "Yes."].concat();
        let read = decode(format, &with_tools(), "", &text, Finish::Stop).output;
        assert_eq!([read.reasoning, read.content], ["Hm", "Yes."], "{text}");
    }
}
