//! Any table of a `--config` file gives its flags exactly the file's values, or is rightly refused with a place in it.
//!
//! The reader is private to the program, so its file is compiled here, over one flag of each kind. The oracle reads the
//! same table by hand.

#![no_main]

#[expect(dead_code)]
#[path = "../../crates/tokenweir/src/cli/config/section.rs"]
mod section;

use std::collections::BTreeSet;
use std::sync::LazyLock;

use clap::FromArgMatches;
use clap::builder::BoolishValueParser;
use regex::Regex;
use serde_json::{Number, Value as Json};
use toml::de::DeTable;
use toml::{Spanned, Table, Value};

use self::section::Section;

#[derive(clap::Args, Debug, Default, PartialEq)]
struct Flags {
    #[arg(default_value = "a/b")]
    model: String,
    #[arg(long, num_args = 1.., value_delimiter = ',')]
    served_model_name: Vec<String>,
    #[arg(long, default_value_t = 8000)]
    port: u16,
    #[arg(long, value_parser = BoolishValueParser::new())]
    enforce_calls: bool,
    #[arg(long, value_parser = ["text", "json"], conflicts_with = "priority")]
    format: Option<String>,
    #[arg(long, requires = "served_model_name")]
    priority: Option<i32>,
    #[arg(long, value_name = "JSON")]
    default_chat_template_kwargs: Option<String>,
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(table) = DeTable::parse(text) else {
        return;
    };
    let mut section = Section::of::<Flags>().with_alias("served_model_name", "names");
    let flags = match section.read(Spanned::new(0..0, table.get_ref()), None, &variable) {
        Ok(read) => Some(Flags::from_arg_matches(&read.matches).unwrap()),
        Err(problem) => {
            assert!(text.is_char_boundary(problem.offset));
            None
        }
    };
    if let Ok(table) = text.parse::<Table>()
        && !table.values().any(keeps_its_spelling)
    {
        assert_eq!(flags, expected(&table));
    }
});

/// Long names are not set. A value holds what must not be expanded again, nor split.
fn variable(name: &str) -> Option<String> {
    (name.len() < 4).then(|| format!("${{{name}}},\""))
}

/// A float reaches its flag as the file spells it, which a [`Value`] has forgotten.
fn keeps_its_spelling(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(Value::is_float),
        value => value.is_float(),
    }
}

fn expected(table: &Table) -> Option<Flags> {
    let mut flags = Flags {
        port: 8000,
        ..Flags::default()
    };
    let mut given = BTreeSet::new();
    for (key, value) in table {
        let key = match &*key.replace('-', "_") {
            "names" | "namess" | "served_model_names" => "served_model_name".to_owned(),
            key => key.to_owned(),
        };
        match (&*key, value) {
            ("model", _) => flags.model = text(value)?,
            ("served_model_name", Value::Array(names)) if !names.is_empty() => {
                flags.served_model_name = names.iter().map(text).collect::<Option<_>>()?;
            }
            ("served_model_name", _) => flags.served_model_name = vec![text(value)?],
            ("port", _) => flags.port = text(value)?.parse::<i64>().ok()?.try_into().ok()?,
            ("enforce_calls", _) => flags.enforce_calls = switch(&text(value)?)?,
            ("format", _) => {
                flags.format = Some(text(value).filter(|name| name == "text" || name == "json")?);
            }
            ("priority", _) => flags.priority = Some(text(value)?.parse().ok()?),
            ("default_chat_template_kwargs", Value::Table(_)) => {
                flags.default_chat_template_kwargs = Some(json(value)?.to_string());
            }
            ("default_chat_template_kwargs", _) => {
                flags.default_chat_template_kwargs = Some(text(value)?);
            }
            _ => return None,
        }
        given.insert(key).then_some(())?;
    }
    let may_have_priority = given.contains("served_model_name") && !given.contains("format");
    (given.contains("model") && (may_have_priority || flags.priority.is_none())).then_some(flags)
}

fn switch(text: &str) -> Option<bool> {
    match &*text.to_lowercase() {
        "true" | "t" | "yes" | "y" | "on" | "1" => Some(true),
        "false" | "f" | "no" | "n" | "off" | "0" => Some(false),
        _ => None,
    }
}

fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => expanded(text),
        Value::Datetime(time) => Some(time.to_string()),
        Value::Array(_) | Value::Table(_) => None,
        value => Some(value.to_string()),
    }
}

fn json(value: &Value) -> Option<Json> {
    match value {
        Value::Integer(number) => Some((*number).into()),
        Value::Float(number) => Number::from_f64(*number).map(Json::from),
        Value::Boolean(switch) => Some((*switch).into()),
        Value::Array(items) => items.iter().map(json).collect(),
        Value::Table(members) => (members.iter())
            .map(|(key, value)| Some((key, json(value)?)))
            .collect(),
        Value::String(_) | Value::Datetime(_) => text(value).map(Json::from),
    }
}

fn expanded(text: &str) -> Option<String> {
    static PIECE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?s)\$\$\{|\$\{([0-9A-Za-z_]+)\}|\$\{|.").unwrap());
    let pieces = PIECE.captures_iter(text);
    let meanings = pieces.map(|piece| match (&piece[0], piece.get(1)) {
        (_, Some(name)) => variable(name.as_str()),
        ("$${", _) => Some("${".to_owned()),
        ("${", _) => None,
        (letter, _) => Some(letter.to_owned()),
    });
    meanings.collect()
}
