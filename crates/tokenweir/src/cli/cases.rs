//! Case files: a JSON object a line in, and a result or an error a line out.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, BufRead, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tokenweir_api::replace_lone_surrogates;

use super::files::BOM;
use super::source::{Loaded, Overrides, Source};

/// Answers each line of standard input. A line that names no format and no template uses `default`.
pub(super) fn answer_each(
    default: Source,
    answer: impl Fn(Value, &mut Loaded) -> Result<Value>,
) -> Result<()> {
    let mut sources = Sources {
        default,
        loaded: HashMap::new(),
    };
    let mut stdout = io::stdout().lock();
    for (number, line) in (1..).zip(io::stdin().lock().split(b'\n')) {
        let line = line.context("cannot read standard input")?;
        let line = line.strip_prefix(BOM.as_bytes()).unwrap_or(&line);
        if line.trim_ascii().is_empty() {
            continue;
        }
        let line = replace_lone_surrogates(line);
        let case = serde_json::from_slice::<Map<_, _>>(&line).map(Value::Object);
        let id = case.as_ref().map_or(Value::Null, |case| case["id"].clone());
        let result = case
            .with_context(|| format!("line {number} is not a JSON object"))
            .and_then(|case| {
                let loaded = sources.for_case(&case)?;
                answer(case, loaded)
            });
        let mut result = result.unwrap_or_else(|error| json!({"error": format!("{error:#}")}));
        result
            .as_object_mut()
            .expect("a result is an object")
            .shift_insert(0, "id".into(), id);
        stdout.write_all(format!("{result}\n").as_bytes())?;
    }
    Ok(())
}

/// Reads the keys of a case that `T` has. An error names the key.
pub(super) fn read_keys<'a, T: Deserialize<'a>>(case: &'a Value) -> Result<T> {
    Ok(serde_path_to_error::deserialize(case)?)
}

/// Loads each source once, however many lines name it.
struct Sources {
    default: Source,
    loaded: HashMap<Source, Result<Loaded>>,
}

#[derive(Deserialize)]
struct SourceKeys {
    format: Option<String>,
    format_toml: Option<String>,
    template: Option<PathBuf>,
    special_tokens: Option<BTreeMap<String, Option<String>>>,
}

/// The source that a case names, or else `default`.
pub(super) fn source_of(case: &Value, default: &Source) -> Result<Source> {
    let SourceKeys {
        format,
        format_toml,
        template,
        special_tokens,
    } = read_keys(case)?;
    let mut source = match (format, template) {
        (None, None) => default.clone(),
        (format, chat_template) => Source {
            overrides: Overrides {
                format,
                chat_template,
                ..Overrides::default()
            },
            ..Source::default()
        },
    };
    source.fallback_format_toml = format_toml;
    let special_tokens = special_tokens.into_iter().flatten();
    source.special_tokens = special_tokens
        .filter_map(|(name, token)| Some((name, token?)))
        .collect();
    Ok(source)
}

impl Sources {
    fn for_case(&mut self, case: &Value) -> Result<&mut Loaded> {
        let source = source_of(case, &self.default)?;
        let loaded = self.loaded.entry(source).or_insert_with_key(Source::load);
        loaded.as_mut().map_err(|error| anyhow!("{error:#}"))
    }
}
