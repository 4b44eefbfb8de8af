//! A table of TOML, read as flags. The keys come from clap's definitions, so every flag has one, and both are checked alike.

use std::collections::BTreeMap;
use std::error::Error;
use std::ffi::OsString;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Args, Command};
use serde_json::Value as Json;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

/// What is wrong with a file. It never shows the line itself, which may hold a secret.
#[derive(Debug)]
pub(super) struct Problem {
    /// Where in the file, in bytes.
    pub(super) offset: usize,
    pub(super) message: String,
}

impl Problem {
    pub(super) fn at(offset: usize, message: impl Into<String>) -> Self {
        let message = message.into();
        Self { offset, message }
    }
}

/// Gives the value of an environment variable.
pub(super) type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

/// The flags that one kind of table stands for.
pub(super) struct Section(Command);

/// A table that has been read.
pub(super) struct Table {
    pub(super) matches: ArgMatches,
    /// The values of all flags, by key. Tables that differ only in how they are written have the same.
    pub(super) values: BTreeMap<String, Vec<OsString>>,
    pub(super) places: Places,
}

/// Where a table and its keys are in the file.
pub(super) struct Places {
    pub(super) start: usize,
    /// By the key's main spelling.
    keys: BTreeMap<String, usize>,
}

impl Places {
    /// That of the table, if it lacks the key.
    pub(super) fn of(&self, key: &str) -> usize {
        self.keys.get(key).copied().unwrap_or(self.start)
    }
}

impl Section {
    pub(super) fn of<A: Args>() -> Self {
        let command = Command::new("table")
            .no_binary_name(true)
            .disable_help_flag(true);
        Self(A::augment_args(command).mut_args(as_key))
    }

    pub(super) fn with_alias(self, id: &str, alias: &'static str) -> Self {
        Self(self.0.mut_arg(id, |flag| flag.alias(alias)))
    }

    /// Each in its main spelling.
    pub(super) fn keys(&self) -> impl Iterator<Item = String> {
        self.0.get_arguments().map(key_of)
    }

    pub(super) fn has(&self, key: &str) -> bool {
        self.find(key).is_some()
    }

    /// A flag that can be repeated also answers to its plural.
    fn find(&self, key: &str) -> Option<&Arg> {
        let name = key.replace('_', "-");
        let named = |name: &str| {
            self.0.get_arguments().find(|flag| {
                let aliases = flag.get_all_aliases().unwrap_or_default();
                flag.get_long() == Some(name) || aliases.contains(&name)
            })
        };
        named(&name).or_else(|| named(name.strip_suffix('s')?).filter(|flag| is_list(flag)))
    }

    /// Those of its flags that a command line or its variables have set.
    pub(super) fn given_in(&self, flags: &ArgMatches) -> impl Iterator<Item = &Arg> {
        self.0.get_arguments().filter(|flag| {
            let source = flags.value_source(flag.get_id().as_str());
            source.is_some_and(|source| source != ValueSource::DefaultValue)
        })
    }

    /// Reads a table. What `outranking` gives for a flag takes the place of that flag's key.
    pub(super) fn read(
        &mut self,
        table: Spanned<&DeTable<'_>>,
        outranking: Option<&ArgMatches>,
        variables: Variables<'_>,
    ) -> Result<Table, Problem> {
        let mut places = Places {
            start: table.span().start,
            keys: BTreeMap::new(),
        };
        let mut arguments = BTreeMap::new();
        for (key, value) in table.into_inner() {
            let (offset, key) = (key.span().start, key.get_ref());
            let flag = self.find(key).ok_or_else(|| {
                let known = Vec::from_iter(self.keys()).join(", ");
                Problem::at(offset, format!("`{key:.60}` is none of the keys: {known}"))
            })?;
            if places.keys.insert(key_of(flag), offset).is_some() {
                let message = format!("`{key}` is set twice, in two spellings");
                return Err(Problem::at(offset, message));
            }
            let texts = texts_of(flag, value, variables).map_err(|mut problem| {
                problem.message = format!("`{key}`: {}", problem.message);
                problem
            })?;
            let values = Vec::from_iter(texts.into_iter().map(OsString::from));
            arguments.insert(long_of(flag), values);
        }
        if let Some(flags) = outranking {
            let given = self.given_in(flags);
            arguments.extend(given.map(|flag| (long_of(flag), raw_values(flag, flags))));
        }
        let command_line = Vec::from_iter(arguments.iter().flat_map(|(long, values)| {
            values.iter().map(move |value| {
                let mut argument = OsString::from(format!("--{long}="));
                argument.push(value);
                argument
            })
        }));
        let matches = self.0.try_get_matches_from_mut(command_line);
        let matches = matches.map_err(|error| explain(&error, &places))?;
        let flags = self.0.get_arguments();
        let values = flags.map(|flag| (key_of(flag), raw_values(flag, &matches)));
        Ok(Table {
            values: values.collect(),
            matches,
            places,
        })
    }
}

/// Makes a flag take exactly the values that a file gives it.
fn as_key(flag: Arg) -> Arg {
    let flag = flag.env(None).value_delimiter(None);
    if flag.is_positional() {
        let name = flag.get_id().clone();
        flag.long(name).default_value(None).required(true)
    } else if matches!(flag.get_action(), ArgAction::SetTrue) {
        flag.action(ArgAction::Set).default_value("false")
    } else {
        flag
    }
}

fn long_of(flag: &Arg) -> &str {
    flag.get_long().expect("every flag has a long name")
}

fn key_of(flag: &Arg) -> String {
    long_of(flag).replace('-', "_")
}

fn is_list(flag: &Arg) -> bool {
    matches!(flag.get_action(), ArgAction::Append)
}

fn raw_values(flag: &Arg, matches: &ArgMatches) -> Vec<OsString> {
    let values = matches.get_raw(flag.get_id().as_str());
    values.into_iter().flatten().map(Into::into).collect()
}

/// A key's value, as the values of its flag.
fn texts_of(
    flag: &Arg,
    value: &Spanned<DeValue<'_>>,
    variables: Variables<'_>,
) -> Result<Vec<String>, Problem> {
    let offset = value.span().start;
    let takes_json = flag
        .get_value_names()
        .is_some_and(|names| names == ["JSON"]);
    match value.get_ref() {
        // To a flag it would mean the default, which for a key's `models` is all of them.
        DeValue::Array(items) if items.is_empty() && is_list(flag) => Err(Problem::at(
            offset,
            "the list is empty; leave the key out to have its default",
        )),
        DeValue::Array(items) if is_list(flag) => {
            items.iter().map(|item| text_of(item, variables)).collect()
        }
        DeValue::Table(_) if takes_json => Ok(vec![json_of(value, variables)?.to_string()]),
        _ => Ok(vec![text_of(value, variables)?]),
    }
}

/// JSON has no dates, so a date is its text.
fn json_of(value: &Spanned<DeValue<'_>>, variables: Variables<'_>) -> Result<Json, Problem> {
    match value.get_ref() {
        DeValue::Table(members) => (members.iter())
            .map(|(key, value)| Ok((&**key.get_ref(), json_of(value, variables)?)))
            .collect(),
        DeValue::Array(items) => items.iter().map(|item| json_of(item, variables)).collect(),
        DeValue::String(_) | DeValue::Datetime(_) => text_of(value, variables).map(Json::from),
        DeValue::Boolean(_) | DeValue::Integer(_) | DeValue::Float(_) => {
            let text = text_of(value, variables)?;
            serde_json::from_str(text.trim_start_matches('+'))
                .map_err(|_| Problem::at(value.span().start, "JSON has no such number"))
        }
    }
}

fn text_of(value: &Spanned<DeValue<'_>>, variables: Variables<'_>) -> Result<String, Problem> {
    let text = match value.get_ref() {
        DeValue::String(text) => expand(text, variables),
        DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix())
            .map(|number| number.to_string())
            .map_err(|error| error.to_string()),
        DeValue::Float(number) => Ok(number.as_str().to_owned()),
        DeValue::Boolean(switch) => Ok(switch.to_string()),
        DeValue::Datetime(time) => Ok(time.to_string()),
        DeValue::Array(_) => Err("expected one value, and not a list".into()),
        DeValue::Table(_) => Err("expected a value, and not a table".into()),
    };
    text.map_err(|message| Problem::at(value.span().start, message))
}

/// Replaces each `${NAME}` with that variable, and `$${` with `${`.
fn expand(mut text: &str, variables: Variables<'_>) -> Result<String, String> {
    let mut expanded = String::new();
    while let Some((before, after)) = text.split_once("${") {
        expanded.push_str(before);
        if before.ends_with('$') {
            expanded.push('{');
            text = after;
            continue;
        }
        let is_name = |name: &str| {
            let is_letter = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
            !name.is_empty() && name.bytes().all(is_letter)
        };
        let reference = after.split_once('}').filter(|(name, _)| is_name(name));
        let (name, rest) = reference.ok_or("expected `${NAME}`; write `$${` for `${` itself")?;
        let value = variables(name).ok_or_else(|| format!("the variable {name} is not set"))?;
        expanded.push_str(&value);
        text = rest;
    }
    Ok(expanded + text)
}

/// Says in the file's terms what clap has refused.
fn explain(error: &clap::Error, places: &Places) -> Problem {
    let context = |kind| match error.get(kind) {
        Some(ContextValue::String(text)) => vec![text.clone()],
        Some(ContextValue::Strings(texts)) => texts.clone(),
        _ => Vec::new(),
    };
    // clap shows a flag as `--name <VALUE>`.
    let key = |kind| {
        let shown = context(kind).into_iter().next().unwrap_or_default();
        let name = shown.trim_start_matches('-').split([' ', '=']).next();
        name.unwrap_or_default().replace('-', "_")
    };
    let (culprit, valid) = (
        key(ContextKind::InvalidArg),
        context(ContextKind::ValidValue),
    );
    let message = match (error.kind(), error.source()) {
        (ErrorKind::MissingRequiredArgument, _) => format!("this table needs `{culprit}`"),
        (ErrorKind::ArgumentConflict, _) => {
            let other = key(ContextKind::PriorArg);
            format!("`{culprit}` cannot be used with `{other}`")
        }
        (_, Some(cause)) => format!("`{culprit}`: {cause}"),
        _ if !valid.is_empty() => format!("`{culprit}`: expected one of {}", valid.join(", ")),
        (ErrorKind::InvalidValue, _) => format!("`{culprit}`: the value is empty"),
        (kind, _) => format!("`{culprit}`: {kind}"),
    };
    Problem::at(places.of(&culprit), message)
}
