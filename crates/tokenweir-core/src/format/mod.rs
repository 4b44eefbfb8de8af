//! Formats: how a family of models writes reasoning, content and calls, as data.

mod compile;
pub(crate) mod file;
pub(crate) mod matcher;
pub(crate) mod pattern;
pub(crate) mod roles;
pub(crate) mod syntax;

use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, LazyLock};

pub use file::FormatError;

use file::File;
use matcher::{Captures, Matcher, Verdict};
use pattern::{Hole, fill};
use syntax::Syntax;

static BUILT_IN: LazyLock<Vec<Format>> = LazyLock::new(|| {
    let sources: &[&str] = &include!(concat!(env!("OUT_DIR"), "/formats.rs"));
    sources
        .iter()
        .map(|source| Format::parse(source).expect("the built-in formats are tested"))
        .collect()
});

/// How a model writes its output. Cloning one is cheap.
#[derive(Clone)]
pub struct Format(Arc<Loaded>);

struct Loaded {
    source: String,
    file: File,
    syntax: Syntax,
}

impl Format {
    /// Loads the text of a format file.
    pub fn parse(source: &str) -> Result<Self, FormatError> {
        let source = source.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let file = File::parse(&source).map_err(|mistake| mistake.in_source(&source))?;
        let syntax = compile::compile(&file).map_err(|mistake| mistake.in_source(&source))?;
        Ok(Self(Arc::new(Loaded {
            source,
            file,
            syntax,
        })))
    }

    /// The built-in formats, by name.
    pub fn all() -> &'static [Self] {
        &BUILT_IN
    }

    /// The built-in format with this name or alias, or the [`plain`](Self::plain) one.
    pub fn named(name: &str) -> Option<Self> {
        let by_name = Self::all().iter().find(|format| format.name() == name);
        let by_alias = || {
            Self::all()
                .iter()
                .find(|format| format.aliases().iter().any(|alias| alias == name))
        };
        by_name
            .or_else(by_alias)
            .cloned()
            .or_else(|| (name == "plain").then(Self::plain))
    }

    /// The format with no markers, in which all text is content.
    pub fn plain() -> Self {
        Self::parse("name = \"plain\"\n").expect("a name is all that a format needs")
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.0.file.name
    }

    /// Its other names.
    pub fn aliases(&self) -> &[String] {
        &self.0.file.aliases
    }

    /// The file that it was loaded from.
    pub fn source(&self) -> &str {
        &self.0.source
    }

    /// Whether it has a way to write calls.
    pub fn has_calls(&self) -> bool {
        !self.0.file.calls.is_empty()
    }

    /// Whether it has a way to write reasoning.
    pub fn has_reasoning(&self) -> bool {
        !self.0.file.reasoning.is_empty()
    }

    /// The markers around a block of reasoning, which some clients replay inside an assistant's content.
    #[doc(hidden)]
    pub fn reasoning_markers(&self) -> impl Iterator<Item = &str> {
        let blocks = self
            .0
            .file
            .reasoning
            .iter()
            .filter(|_| self.0.file.messages.is_none());
        blocks
            .flat_map(|block| <[_; 2]>::from(Hole::Text.split(block)))
            .map(str::trim)
            .filter(|marker| !marker.is_empty())
    }

    /// The tokens that end the model's turn.
    pub fn end_tokens(&self) -> &[String] {
        &self.0.file.end_tokens
    }

    /// The other tokens that mark turns, and are never text.
    pub fn turn_tokens(&self) -> &[String] {
        &self.0.file.turn_tokens
    }

    /// The id under which the model should see a past call: the `given` one if it has the shape that the model needs,
    /// else one that has, and is the same on every turn. `index` counts calls over the conversation, from 0.
    pub fn history_call_id(&self, given: &str, name: &str, index: usize) -> String {
        let Some(shape) = self.0.file.call_id.first() else {
            return given.to_owned();
        };
        let nine = |id: &str| id.len() == 9 && id.bytes().all(|byte| byte.is_ascii_alphanumeric());
        let fits = |matcher: Matcher| {
            let mut captures = Captures::default();
            matcher.run(given.as_bytes(), true, &mut captures) == Verdict::Whole(given.len())
                && captures
                    .name
                    .is_none_or(|found| given.get(found) == Some(name))
        };
        if !Hole::Id.is_in(shape) && Matcher::new(shape).is_some_and(fits) {
            return given.to_owned();
        }
        fill(shape, |hole| match hole {
            Hole::Name => name.to_owned(),
            Hole::Id if nine(given) => given.to_owned(),
            Hole::Id => {
                let mut hasher = DefaultHasher::new();
                given.hash(&mut hasher);
                format!("{:09x}", hasher.finish() >> 28)
            }
            _ => index.to_string(),
        })
    }

    pub(crate) fn file(&self) -> &File {
        &self.0.file
    }

    pub(crate) fn syntax(&self) -> &Syntax {
        &self.0.syntax
    }
}

impl fmt::Debug for Format {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_tuple("Format").field(&self.name()).finish()
    }
}
