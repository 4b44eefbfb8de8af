use clap::{ArgAction, Args, Command};
use rand::prelude::*;

use super::*;
use crate::cli::serve::ServeArgs;

const FLEET: &str = r#"port = 9000

[[models]]
model = "Qwen/Qwen3-32B"
names = ["qwen", "claude-*"]
engines = ["vllm=http://gpu-1:8000"]
default_chat_template_kwargs = { enable_thinking = false, note = ["${SEARCH_KEY}"] }

[[keys]]
name = "search-team"
secrets = ["${SEARCH_KEY}", "a,b$c$${d}"]
models = ["qwen"]
priority = -1
requests_per_minute = 1_000
"#;

fn variables(name: &str) -> Option<String> {
    (name == "SEARCH_KEY").then(|| "hush".into())
}

fn parse(text: &str, flags: Option<&ArgMatches>) -> Result<Config, String> {
    let parsed = Config::parse(text, flags, &variables).map(|(config, _)| config);
    parsed.map_err(|problem| locate("f".as_ref(), text, &problem))
}

fn serve() -> Command {
    ServeArgs::augment_args(Command::new("serve")).mut_args(|flag| flag.env(None))
}

fn value_of(values: &Values, key: &str) -> String {
    values[key].join(" ".as_ref()).into_string().unwrap()
}

#[test]
fn a_file_gives_its_models_and_keys() {
    let config = parse(FLEET, None).unwrap();
    assert_eq!(value_of(&config.fixed.0, "port"), "9000");
    let (model, key) = (&config.models[0], &config.keys[0]);
    assert_eq!(model.args.model, "Qwen/Qwen3-32B");
    assert!(model.args.known_names().eq(["qwen", "claude-*"]));
    assert_eq!(value_of(&model.values, "engine"), "vllm=http://gpu-1:8000");
    let variables = value_of(&model.values, "default_chat_template_kwargs");
    assert_eq!(variables, r#"{"enable_thinking":false,"note":["hush"]}"#);
    assert_eq!(key.secrets, ["hush", "a,b$c${d}"]);
    let shown = "search-team: qwen; priority -1; 1000 requests a minute";
    assert_eq!(key.to_string(), shown);
}

#[test]
fn a_table_becomes_the_json_that_it_reads_as() {
    let table = "{ date_string = 2024-07-26, numbers = [+1_0.5, 0x10, -2e0] }";
    let file = format!("[[models]]\nmodel = 'm'\ndefault_chat_template_kwargs = {table}");
    let model = &parse(&file, None).unwrap().models[0];
    assert_eq!(
        value_of(&model.values, "default_chat_template_kwargs"),
        r#"{"date_string":"2024-07-26","numbers":[10.5,16,-2.0]}"#
    );
}

#[test]
fn every_flag_has_its_key_in_one_place() {
    let mut serve = serve();
    serve.build();
    let flags = serve.get_arguments();
    for flag in flags.filter(|flag| !["config", "help"].contains(&flag.get_id().as_str())) {
        let key = flag.get_long().unwrap_or("model").replace('-', "_");
        let mut samples = vec!["2097152", "7", "x", "{}", "vllm=http://a", "10.0.0.0/8"];
        if matches!(flag.get_action(), ArgAction::SetTrue) {
            samples = vec!["true"];
        }
        let choices = flag.get_possible_values();
        samples.extend(choices.iter().map(|choice| choice.get_name()));

        let mut sections = vec![Section::of::<ServerArgs>(), model_section()];
        sections.retain(|section| section.has(&key));
        assert_eq!(sections.len(), 1, "{key}");
        let is_taken = |sample: &&str| {
            let mut table = format!("{key} = {sample:?}\n");
            // Some keys need another beside them.
            for _ in 0..3 {
                let parsed = DeTable::parse(&table).unwrap();
                let parsed = Spanned::new(0..0, parsed.get_ref());
                match sections[0].read(parsed, None, &variables) {
                    Ok(read) => return value_of(&read.values, &key) == *sample,
                    Err(problem) => match problem.message.strip_prefix("this table needs ") {
                        Some(other) => table += &format!("{} = 'x'\n", other.trim_matches('`')),
                        None => return false,
                    },
                }
            }
            false
        };
        assert!(
            samples.iter().any(is_taken),
            "{key} takes none of {samples:?}"
        );
    }
}

#[test]
fn flags_outrank_the_file() {
    let flags = serve().get_matches_from(["serve", "--port=1", "--log-content"]);
    let config = parse("port = 2\nhost = 'h'\nlog_content = false", Some(&flags)).unwrap();
    let values = ["port", "host", "log_content"].map(|key| value_of(&config.fixed.0, key));
    assert_eq!(values, ["1", "h", "true"]);
}

#[test]
fn a_model_is_loaded_anew_only_for_a_setting_that_differs() {
    let model = |keys| {
        let mut config = parse(&format!("[[models]]\nmodel = 'm'\n{keys}"), None).unwrap();
        config.models.remove(0)
    };
    let first = model("names = ['a']\ncontext_length = 16");
    for (keys, is_alike) in [
        ("context-length = 0x10 # hex\nserved_model_name = 'a'", true),
        ("names = ['a', 'b*']\ncontext_length = '16'", true),
        (
            "names = ['a']\ncontext_length = 16\nenforce_calls = false",
            true,
        ),
        (
            "names = ['a']\ncontext_length = 16\nenforce_calls = true",
            false,
        ),
        ("names = ['b', 'a']\ncontext_length = 16", true),
        ("names = ['a']", false),
    ] {
        assert_eq!(first.loads_like(&model(keys)), is_alike, "{keys}");
    }
}

#[test]
fn a_bad_file_names_its_line_and_shows_no_secret() {
    const MODEL: &str = "[[models]]\nmodel = 'm'\n";
    const KEY: &str = "[[keys]]\nname = 'k'\nsecrets = ['hush']\n";
    #[rustfmt::skip]
    let cases = [
        ("", "\nport = 70000", "2: `port`: 70000 is not in 0..=65535"),
        ("", "\nport = [1]", "2: `port`: expected one value, and not a list"),
        ("", "api_key = 'hush", "1: invalid literal string"),
        ("", "api_keys = ['hush', ' ']", "1: `api_key`: a key cannot be empty"),
        ("", "port =\u{a0}1", "1: replace the no-break space"),
        ("", "prot = 1", "1: `prot` is none of the keys: host, port,"),
        ("", "config = 'f'", "1: `config` is none of the keys"),
        ("", "log_format = 'xml'", "1: `log_format`: expected one of text, json"),
        ("", "format = 'qwen3'", "1: `format` belongs in a table of [[models]]"),
        ("", "\n[models]\nmodel = 'm'", "2: expected tables that each begin with [[models]]"),
        (MODEL, "port = 1", "3: `port` belongs at the top"),
        (MODEL, "model = 'n'", "3: duplicate key"),
        (MODEL, "\n[[models]]\nnames = ['a']", "4: this table needs `model`"),
        (MODEL, MODEL, "3: an earlier model has the name `m` too"),
        (MODEL, "engines = ['gpu-1']", "3: `engine`: "),
        (MODEL, "engines = [\n'vllm=http://a',\n'${GPU}']", "5: `engines`: the variable GPU is not set"),
        (MODEL, "engine_api_key = 'hush${'", "3: `engine_api_key`: expected `${NAME}`"),
        (MODEL, "format = 'a'\ntool_call_parser = 'b'", "3: `format` cannot be used with `tool_call_parser`"),
        (MODEL, "names = 'a'\nserved_model_name = 'b'", "4: `served_model_name` is set twice"),
        (MODEL, "enforce_calls = 'perhaps'", "3: `enforce_calls`: "),
        (MODEL, "chat_template = ''", "3: `chat_template`: the value is empty"),
        (MODEL, "default_chat_template_kwargs.a = nan", "3: `default_chat_template_kwargs`: JSON has no such number"),
        (KEY, "models = []", "4: `models`: the list is empty"),
        (KEY, "tokens_per_minute = 0", "4: `tokens_per_minute`: "),
        (KEY, "requests_per_minute = 1.5", "4: `requests_per_minute`: "),
        (KEY, KEY, "5: an earlier key has the name `k` too"),
        (KEY, "[[keys]]\nname = 'l'", "4: this table needs `secrets`"),
        (KEY, "[[keys]]\nname = 'l'\nsecrets = ' hush'", "6: the key `k` has one of these secrets too"),
    ];
    for (start, rest, expected) in cases {
        let error = parse(&format!("{start}{rest}"), None).err().expect(rest);
        assert!(error.starts_with(&format!("f, line {expected}")), "{error}");
        assert!(!error.contains("hush"), "{error}");
    }
}

#[test]
fn a_damaged_file_is_read_or_refused_with_a_place_in_it() {
    let mut random = StdRng::seed_from_u64(1);
    for _ in 0..300 {
        let (cut, paste) = ([(); 2].map(|()| random.random_range(0..FLEET.len() - 20))).into();
        let piece = &FLEET[paste..paste + random.random_range(0..20)];
        let rest = &FLEET[cut + random.random_range(0..20)..];
        let text = [&FLEET[..cut], piece, rest].concat();
        if let Err(problem) = Config::parse(&text, None, &variables) {
            assert!(problem.offset <= text.len(), "{text}");
        }
    }
}
