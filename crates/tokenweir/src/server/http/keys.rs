//! A key: whom its secrets stand for, and what they may use.

use std::fmt;
use std::sync::Arc;

use clap::builder::NonEmptyStringValueParser;

use super::access::Owner;
use super::config::parse_key;
use super::rate_limit::{KeyLimits, RateLimiter};

/// A table of `[[keys]]`. It has no flags, and is defined as they are so that it is read as they are.
#[derive(clap::Args)]
pub(crate) struct KeyConfig {
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    pub(crate) name: String,

    #[arg(long, required = true, value_parser = parse_key)]
    pub(crate) secrets: Vec<String>,

    /// Names or patterns. None means all.
    #[arg(long)]
    pub(crate) models: Vec<String>,

    #[arg(long)]
    priority: Option<i32>,

    #[command(flatten)]
    limits: KeyLimits,
}

/// All but its secrets.
impl fmt::Display for KeyConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.models.as_slice() {
            [] => write!(f, "{}: all models", self.name),
            models => write!(f, "{}: {}", self.name, models.join(", ")),
        }?;
        if let Some(priority) = self.priority {
            write!(f, "; priority {priority}")?;
        }
        write!(f, "{}", self.limits)
    }
}

/// The gate puts it in each request's extensions. The default is that of everyone on a server without keys.
#[derive(Default)]
pub(crate) struct Key {
    name: String,
    owner: Owner,
    models: Vec<String>,
    priority: Option<i32>,
    pub(super) limiter: Option<Arc<RateLimiter>>,
}

impl Key {
    /// One of `--api-key`.
    pub(super) fn unnamed(owner: Owner) -> Self {
        Self {
            owner,
            ..Self::default()
        }
    }

    /// What the `former` key of its name has used still counts.
    pub(super) fn named(config: &KeyConfig, former: Option<&Self>) -> Self {
        let former_limiter = former.and_then(|key| key.limiter.as_deref());
        Self {
            name: config.name.clone(),
            owner: Owner::of_name(&config.name),
            models: config.models.clone(),
            priority: config.priority,
            limiter: RateLimiter::new(config.limits, former_limiter).map(Arc::new),
        }
    }

    /// It is empty if the key has none.
    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn owner(&self) -> &Owner {
        &self.owner
    }

    pub(crate) fn priority(&self) -> Option<i32> {
        self.priority
    }

    /// Whether it may use the model that has these names.
    pub(crate) fn may_use(&self, names: &[String]) -> bool {
        let is_granted = |name: &String| {
            let mut granted = self.models.iter();
            granted.any(|pattern| NamePattern(pattern).matches(name))
        };
        self.models.is_empty() || names.iter().any(is_granted)
    }
}

/// A model's name, in which `*` stands for any text.
#[derive(Clone, Copy)]
pub(crate) struct NamePattern<'a>(pub(crate) &'a str);

impl NamePattern<'_> {
    /// Whether it stands only for itself.
    pub(crate) fn is_plain(self) -> bool {
        !self.0.contains('*')
    }

    pub(crate) fn matches(self, name: &str) -> bool {
        let Some((start, rest)) = self.0.split_once('*') else {
            return self.0 == name;
        };
        let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
        let between = name.strip_prefix(start);
        let between = between.and_then(|name| name.strip_suffix(end));
        between.is_some_and(|text| {
            let mut pieces = middle.split('*');
            let rest = pieces.try_fold(text, |text, piece| Some(text.split_once(piece)?.1));
            rest.is_some()
        })
    }
}

#[cfg(test)]
mod tests {
    use regex::Regex;

    use super::*;

    #[test]
    fn a_pattern_matches_what_its_regex_does() {
        let words = |letters: &'static [&str], longest| {
            let mut words = vec![String::new()];
            for _ in 0..longest {
                let longer = words
                    .iter()
                    .flat_map(|word| letters.iter().map(move |letter| format!("{word}{letter}")));
                words = longer.chain([String::new()]).collect();
            }
            words
        };
        let names = words(&["a", "é"], 5);
        for pattern in words(&["a", "é", "*"], 5) {
            let regex = Regex::new(&format!("^{}$", pattern.replace('*', ".*"))).unwrap();
            for name in &names {
                let matches = NamePattern(&pattern).matches(name);
                assert_eq!(matches, regex.is_match(name), "{pattern} {name}");
            }
        }
    }
}
