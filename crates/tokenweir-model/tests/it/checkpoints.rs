//! The layouts that checkpoints use, and what is said of broken ones.

use serde_json::{Value, json};
use tokenweir_model::{Checkpoint, LoadOptions, Model};

use crate::fixtures::{checkpoint, folder, load, sentencepiece};
use crate::requests::conversation;

fn text(model: &Model, tools: Value) -> String {
    model
        .prompt(&conversation(&json!({"tools": tools})))
        .unwrap()
        .text
}

#[test]
fn a_template_is_found_in_every_layout() {
    let config = |template: Value| {
        (
            "tokenizer_config.json",
            json!({"chat_template": template}).to_string(),
        )
    };
    let named = json!([{"name": "tool_use", "template": "tools"}, {"name": "default", "template": "plain"}]);
    let file = ("chat_template.jinja", "plain".to_owned());
    let layouts = [
        (vec![file.clone(), config(json!("older"))], "plain"),
        (vec![config(json!("plain"))], "plain"),
        (
            vec![(
                "chat_template.json",
                json!({"chat_template": "plain"}).to_string(),
            )],
            "plain",
        ),
        (vec![config(named)], "tools"),
        (
            vec![
                file,
                (
                    "additional_chat_templates/tool_use.jinja",
                    "tools".to_owned(),
                ),
            ],
            "tools",
        ),
    ];
    for (files, with_tools) in layouts {
        let model = load(checkpoint(&files).path());
        assert_eq!(
            [text(&model, json!([])), text(&model, json!([{}]))],
            ["plain", with_tools],
            "{files:?}"
        );
    }
}

#[test]
fn a_template_file_overrides_the_checkpoints() {
    let with = |name, content: String| {
        let folder = checkpoint(&[("chat_template.jinja", "own".into()), (name, content)]);
        let mut options = LoadOptions::default();
        options.chat_template = Some(folder.path().join(name));
        Model::load(&Checkpoint::open(folder.path()).unwrap(), &options)
            .map(|model| text(&model, json!([])))
    };
    assert_eq!(with("other.jinja", "other".into()).unwrap(), "other");
    assert_eq!(
        with("other.json", json!({"chat_template": "other"}).to_string()).unwrap(),
        "other"
    );
    assert!(
        with("other.json", "{}".into())
            .unwrap_err()
            .to_string()
            .contains("no `chat_template`")
    );
}

#[test]
fn files_with_a_bom_and_crlf_read_like_clean_ones() {
    let saved = |text: String| format!("\u{feff}{}\r\n", text.replace('\n', "\r\n"));
    let folder = folder(&[
        ("tokenizer.json", saved(format!("{:#}", sentencepiece()))),
        (
            "tokenizer_config.json",
            saved(format!("{:#}", json!({"bos_token": "<s>"}))),
        ),
        (
            "config.json",
            saved(format!("{:#}", json!({"max_position_embeddings": 64}))),
        ),
        (
            "chat_template.jinja",
            saved("{% if true %}\n{{ bos_token }}a\n{{ 'b\nc' }}{% endif %}".to_owned()),
        ),
    ]);
    let model = load(folder.path());
    assert_eq!(
        (text(&model, json!([])).as_str(), model.context_length()),
        ("<s>a\nb\nc", Some(64))
    );
}

#[test]
fn settings_come_from_the_configuration() {
    let with = |name, config: Value| {
        load(
            checkpoint(&[
                ("chat_template.jinja", "a".into()),
                (name, config.to_string()),
            ])
            .path(),
        )
    };
    let sampling = |config| {
        with("generation_config.json", config)
            .sampling_defaults()
            .clone()
    };
    let stated = sampling(json!({"temperature": 0.6, "top_k": 20, "top_p": null}));
    assert_eq!(
        (stated.temperature, stated.top_k, stated.top_p),
        (0.6, 20, 1.0)
    );
    assert_eq!(
        sampling(json!({"do_sample": false, "temperature": 0.6})).temperature,
        0.0
    );

    let length = |config| with("config.json", config).context_length();
    let yarn = json!({"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 100});
    assert_eq!(
        length(json!({"text_config": {"max_position_embeddings": 100}})),
        Some(100)
    );
    assert_eq!(
        length(json!({"max_position_embeddings": 100, "rope_scaling": yarn})),
        Some(400)
    );
    assert_eq!(length(json!({})), None);
}

#[test]
fn numbers_may_be_written_as_python_writes_them() {
    let config =
        r#"{"time_step_limit": [-Infinity, NaN, Infinity], "max_position_embeddings": 64.0}"#;
    let folder = checkpoint(&[
        ("config.json", config.into()),
        (
            "generation_config.json",
            r#"{"top_k": 20.0, "eos_token_id": [3.0, -1]}"#.into(),
        ),
        (
            "tokenizer_config.json",
            r#"{"chat_template": "\\\" NaN", "model_max_length": Infinity}"#.into(),
        ),
    ]);
    let model = load(folder.path());
    assert_eq!(
        (model.context_length(), model.sampling_defaults().top_k),
        (Some(64), 20)
    );
    assert_eq!(model.lexicon().end_ids(), [3]);
    assert_eq!(text(&model, json!([])), r#"\" NaN"#);
}

#[test]
fn weights_are_one_file_or_the_shards_of_an_index() {
    let weights = |shards: Value| {
        let index = (
            "model.safetensors.index.json",
            json!({"weight_map": shards}).to_string(),
        );
        let folder = folder(&[index, ("1", String::new()), ("2", String::new())]);
        let paths = Checkpoint::open(folder.path())
            .unwrap()
            .weights()
            .map_err(|error| error.to_string())?;
        Ok::<Vec<_>, String>(
            paths
                .iter()
                .map(|path| path.strip_prefix(folder.path()).unwrap().to_owned())
                .collect(),
        )
    };
    assert_eq!(
        weights(json!({"a": "2", "b": "1", "c": "2"})),
        Ok(vec!["1".into(), "2".into()])
    );
    assert!(
        weights(json!({"a": "3"}))
            .unwrap_err()
            .ends_with("has no 3")
    );

    let outer = folder(&[
        ("outside", String::new()),
        ("model/model.safetensors", String::new()),
    ]);
    let checkpoint = Checkpoint::open(outer.path().join("model")).unwrap();
    assert_eq!(
        checkpoint.weights().unwrap(),
        [outer.path().join("model/model.safetensors")]
    );
    assert_eq!(checkpoint.file("../outside").unwrap(), None);
}

#[test]
fn errors_name_the_cause() {
    let error_of = |files: &[(&str, String)]| {
        let folder = checkpoint(files);
        Model::load(
            &Checkpoint::open(folder.path()).unwrap(),
            &LoadOptions::default(),
        )
        .unwrap_err()
        .to_string()
    };
    assert!(error_of(&[]).contains("--chat-template"));
    let broken = error_of(&[("config.json", "{\n,".into())]);
    assert!(
        broken.contains("config.json") && broken.contains("line 2"),
        "{broken}"
    );
    for (key, value) in [
        ("temperature", r#""0.6""#),
        ("top_p", "NaN"),
        ("eos_token_id", r#"["</s>"]"#),
    ] {
        let settings = ("generation_config.json", format!(r#"{{"{key}": {value}}}"#));
        let error = error_of(&[("chat_template.jinja", "a".into()), settings]);
        assert!(
            error.contains(&format!("generation_config.json: {key}")),
            "{error}"
        );
    }
    assert!(
        Checkpoint::open("./no/such/folder")
            .unwrap_err()
            .to_string()
            .contains("neither a folder")
    );

    let empty = folder(&[]);
    let error = Model::load(
        &Checkpoint::open(empty.path()).unwrap(),
        &LoadOptions::default(),
    )
    .unwrap_err();
    assert!(
        error.to_string().contains(
            "has no tokenizer.json, tiktoken.model, tekken.json or tokenizer.model; name"
        )
    );
}
