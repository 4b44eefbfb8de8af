//! The file of `--config`: the server's flags at the top, then `[[models]]` and `[[keys]]`.

mod section;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::env;
use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, anyhow, bail, ensure};
use clap::{ArgMatches, FromArgMatches};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use self::section::{Places, Problem, Section, Table, Variables};
use super::serve::{ModelArgs, ServerArgs};
use crate::server::{AccessConfig, KeyConfig, NamePattern};

/// The flag whose key is also `names`.
const NAMES: &str = "served_model_name";

/// The values of flags, by key.
type Values = BTreeMap<String, Vec<OsString>>;

/// All that a server is told, by its flags and its file.
pub(super) struct Config {
    pub(super) server: ServerArgs,
    pub(super) models: Vec<ModelEntry>,
    pub(super) keys: Vec<KeyConfig>,
    /// What is allowed, and probably not meant.
    pub(super) warnings: Vec<String>,
    pub(super) fixed: FixedSettings,
}

/// The server's settings that only a restart changes.
#[derive(Default)]
pub(super) struct FixedSettings(Values);

impl FixedSettings {
    pub(super) fn keys_that_differ<'a>(&'a self, other: &Self) -> Vec<&'a str> {
        let differing = (self.0.iter()).filter(|(key, values)| other.0.get(*key) != Some(values));
        differing.map(|(key, _)| key.as_str()).collect()
    }
}

pub(super) struct ModelEntry {
    pub(super) args: Arc<ModelArgs>,
    /// All but its names.
    values: Values,
    /// Where its table is in the file.
    offset: usize,
}

impl ModelEntry {
    fn of_flags(args: ModelArgs) -> Self {
        Self {
            args: Arc::new(args),
            values: Values::new(),
            offset: 0,
        }
    }

    /// Whether they differ in nothing but their names.
    pub(super) fn loads_like(&self, other: &Self) -> bool {
        self.values == other.values
    }
}

impl Config {
    /// A catalog of one.
    pub(super) fn of_flags(server: ServerArgs, model: ModelArgs) -> Self {
        Self {
            server,
            models: vec![ModelEntry::of_flags(model)],
            keys: Vec::new(),
            warnings: Vec::new(),
            fixed: FixedSettings::default(),
        }
    }

    /// The file's settings, under those that `flags` has for the server. A file without models goes with one in `flags`.
    pub(super) fn for_serving(path: &Path, text: &str, flags: &ArgMatches) -> Result<Self> {
        let mut config = Self::read(path, text, Some(flags))?;
        let (file, section) = (path.display(), model_section());
        match (section.given_in(flags).next(), config.models.is_empty()) {
            (None, false) => {}
            (None, true) => bail!("{file} has no [[models]]"),
            (Some(_), true) => {
                let model = ModelArgs::from_arg_matches(flags)?;
                config.models.push(ModelEntry::of_flags(model));
            }
            (Some(flag), false) => bail!(
                "{file} has the models, so `{}` belongs there, and in no flag or variable",
                flag.get_id()
            ),
        }
        Ok(config)
    }

    /// The file's settings alone. It also reads the formats and templates that they name.
    pub(super) fn for_checking(path: &Path, text: &str) -> Result<Self> {
        let mut config = Self::read(path, text, None)?;
        for model in &config.models {
            model.args.check().map_err(|error| {
                let problem = Problem::at(model.offset, format!("{error:#}"));
                anyhow!(locate(path, text, &problem))
            })?;
        }
        if config.models.is_empty() {
            let problem = format!("{} has no [[models]]", path.display());
            if config.keys.is_empty() {
                bail!(problem);
            }
            let warning = format!("{problem}, so flags must name the model");
            config.warnings.push(warning);
        }
        Ok(config)
    }

    fn read(path: &Path, text: &str, flags: Option<&ArgMatches>) -> Result<Self> {
        let is_yaml = |extension: &OsStr| extension == "yaml" || extension == "yml";
        ensure!(
            !path.extension().is_some_and(is_yaml),
            "{} must be TOML; write a line such as `max-open-requests: 9` as `max_open_requests = 9`, and a model's \
             settings under [[models]]",
            path.display()
        );
        let parsed = Self::parse(text, flags, &|name| env::var(name).ok());
        let (mut config, doubts) =
            parsed.map_err(|problem| anyhow!(locate(path, text, &problem)))?;
        let warnings = doubts.iter().map(|doubt| locate(path, text, doubt));
        config.warnings.extend(warnings);
        Ok(config)
    }

    /// Gives the problems that are only warnings too.
    fn parse(
        text: &str,
        flags: Option<&ArgMatches>,
        variables: Variables<'_>,
    ) -> Result<(Self, Vec<Problem>), Problem> {
        let document = DeTable::parse(text).map_err(|error| syntax_problem(text, &error))?;
        let mut top = document.into_inner();
        let (models, keys) = (top.remove("models"), top.remove("keys"));
        let (models, keys) = (tables("models", &models)?, tables("keys", &keys)?);
        let top = Spanned::new(0..0, &top);

        let mut sections = [
            (Section::of::<ServerArgs>(), "at the top, above all tables"),
            (model_section(), "in a table of [[models]]"),
            (Section::of::<KeyConfig>(), "in a table of [[keys]]"),
        ];
        let mut read = |kind: usize, table: Spanned<&DeTable<'_>>, flags| {
            check_places(table.get_ref(), &sections[kind].0, &sections)?;
            sections[kind].0.read(table, flags, variables)
        };
        let mut server = read(0, top, flags)?;
        let models = models.into_iter().map(|table| read(1, table, None));
        let models = read_models(models)?;
        let keys = read_keys(keys.into_iter().map(|table| read(2, table, None)))?;

        let reloaded = Section::of::<AccessConfig>();
        server.values.retain(|key, _| !reloaded.has(key));
        let doubts = unknown_models(&keys, &models);
        let config = Self {
            server: typed(&server)?,
            models,
            keys: keys.into_iter().map(|(key, _)| key).collect(),
            warnings: Vec::new(),
            fixed: FixedSettings(server.values),
        };
        Ok((config, doubts))
    }
}

fn model_section() -> Section {
    Section::of::<ModelArgs>().with_alias(NAMES, "names")
}

fn syntax_problem(text: &str, error: &toml::de::Error) -> Problem {
    let span = error.span().unwrap_or_default();
    // It comes with text that is copied from a web page, and cannot be seen.
    let is_no_break_space = |culprit: &str| culprit.contains('\u{a0}');
    if text.get(span.clone()).is_some_and(is_no_break_space) {
        return Problem::at(
            span.start,
            "replace the no-break space with an ordinary one",
        );
    }
    Problem::at(span.start, error.message())
}

fn locate(path: &Path, text: &str, problem: &Problem) -> String {
    let before = text.bytes().take(problem.offset);
    let line = 1 + before.filter(|&byte| byte == b'\n').count();
    format!("{}, line {line}: {}", path.display(), problem.message)
}

fn tables<'a, 'i>(
    name: &str,
    list: &'a Option<Spanned<DeValue<'i>>>,
) -> Result<Vec<Spanned<&'a DeTable<'i>>>, Problem> {
    let Some(list) = list else {
        return Ok(Vec::new());
    };
    let expected = |value: &Spanned<_>| {
        let message = format!("expected tables that each begin with [[{name}]]");
        Problem::at(value.span().start, message)
    };
    let items = list.get_ref().as_array().ok_or_else(|| expected(list))?;
    let tables = items.iter().map(|item| {
        let table = item.get_ref().as_table().ok_or_else(|| expected(item))?;
        Ok(Spanned::new(item.span(), table))
    });
    tables.collect()
}

/// A key that is added at the end of a file lands in the last table, whatever that is about.
fn check_places(
    table: &DeTable<'_>,
    own: &Section,
    sections: &[(Section, &str)],
) -> Result<(), Problem> {
    for key in table.keys().filter(|key| !own.has(key.get_ref())) {
        let name = key.get_ref();
        if let Some((_, place)) = sections.iter().find(|(section, _)| section.has(name)) {
            let message = format!("`{name}` belongs {place}");
            return Err(Problem::at(key.span().start, message));
        }
    }
    Ok(())
}

fn typed<A: FromArgMatches>(table: &Table) -> Result<A, Problem> {
    A::from_arg_matches(&table.matches)
        .map_err(|error| Problem::at(table.places.start, error.kind().to_string()))
}

fn read_models(
    tables: impl Iterator<Item = Result<Table, Problem>>,
) -> Result<Vec<ModelEntry>, Problem> {
    let (mut models, mut owners) = (Vec::new(), HashMap::new());
    for (index, table) in tables.enumerate() {
        let mut table = table?;
        let args: ModelArgs = typed(&table)?;
        args.check_workers()
            .map_err(|error| Problem::at(table.places.start, error.to_string()))?;
        for name in args.known_names() {
            if *owners.entry(name.to_owned()).or_insert(index) != index {
                let message = format!("an earlier model has the name `{name}` too; see `names`");
                return Err(Problem::at(table.places.of(NAMES), message));
            }
        }
        table.values.remove(NAMES);
        models.push(ModelEntry {
            args: Arc::new(args),
            values: table.values,
            offset: table.places.start,
        });
    }
    Ok(models)
}

fn read_keys(
    tables: impl Iterator<Item = Result<Table, Problem>>,
) -> Result<Vec<(KeyConfig, Places)>, Problem> {
    let (mut keys, mut by_name, mut by_secret) = (Vec::new(), HashMap::new(), HashMap::new());
    for (index, table) in tables.enumerate() {
        let table = table?;
        let key: KeyConfig = typed(&table)?;
        if *by_name.entry(key.name.clone()).or_insert(index) != index {
            let message = format!("an earlier key has the name `{}` too", key.name);
            return Err(Problem::at(table.places.of("name"), message));
        }
        for secret in &key.secrets {
            let holder = by_secret.entry(secret.clone()).or_insert(key.name.clone());
            if *holder != key.name {
                let message = format!("the key `{holder}` has one of these secrets too");
                return Err(Problem::at(table.places.of("secrets"), message));
            }
        }
        keys.push((key, table.places));
    }
    Ok(keys)
}

/// It is no error, so that a model can be taken out for a while.
fn unknown_models(keys: &[(KeyConfig, Places)], models: &[ModelEntry]) -> Vec<Problem> {
    let is_unknown = |wanted: &&String| {
        let mut names = models.iter().flat_map(|model| model.args.known_names());
        !models.is_empty() && !names.any(|name| NamePattern(wanted).matches(name))
    };
    let doubts = keys.iter().flat_map(|(key, places)| {
        key.models.iter().filter(is_unknown).map(|name| {
            let message = format!("no model has the name `{name}`");
            Problem::at(places.of("models"), message)
        })
    });
    doubts.collect()
}
