//! Formats: how a family of models writes reasoning, content and calls, as data.

mod compile;
pub(crate) mod matcher;
pub(crate) mod pattern;
pub(crate) mod roles;
#[doc(hidden)]
pub mod spec;
pub(crate) mod syntax;

use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, LazyLock, OnceLock};

use matcher::{Captures, Matcher, Verdict};
use pattern::{Hole, OLD_SUFFIX, fill, is_marker};
use spec::FormatSpec;
use syntax::Syntax;

use crate::slips::Spellings;

static BUILT_IN: LazyLock<Vec<Format>> = LazyLock::new(|| {
    let sources: &[&str] = &include!(concat!(env!("OUT_DIR"), "/formats.rs"));
    sources
        .iter()
        .map(|source| Format::parse(source).expect("the built-in formats are tested"))
        .collect()
});

/// How a model writes its output. Cloning one is cheap.
#[derive(Clone)]
pub struct Format(Arc<CompiledFormat>);

struct CompiledFormat {
    source: String,
    spec: FormatSpec,
    syntax: Syntax,
    /// Only a format that is used for decoding needs them.
    spellings: OnceLock<Spellings>,
    end_tokens: Vec<String>,
    turn_tokens: Vec<String>,
}

/// A mistake in a format file.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {message}")]
pub struct FormatError {
    line: usize,
    message: String,
}

impl FormatError {
    fn at(source: &str, offset: usize, message: String) -> Self {
        let before = source.bytes().take(offset);
        let line = 1 + before.filter(|&byte| byte == b'\n').count();
        Self { line, message }
    }
}

impl Format {
    /// Loads the text of a format file.
    pub fn parse(source: &str) -> Result<Self, FormatError> {
        let source = source.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let spec = FormatSpec::parse(&source)?;
        let syntax = compile::compile(&spec).map_err(|mistake| mistake.in_source(&source))?;
        // Callers look for the old spelling in these.
        let [end_tokens, turn_tokens] = [&spec.end_tokens, &spec.turn_tokens].map(|tokens| {
            let respelled = |token: &String| token.replace(Hole::Suffix.spelling(), OLD_SUFFIX);
            tokens.iter().map(respelled).collect()
        });
        Ok(Self(Arc::new(CompiledFormat {
            end_tokens,
            turn_tokens,
            source,
            spec,
            syntax,
            spellings: OnceLock::new(),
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
        &self.0.spec.name
    }

    /// Its other names.
    pub fn aliases(&self) -> &[String] {
        &self.0.spec.aliases
    }

    /// The file that it was loaded from.
    pub fn source(&self) -> &str {
        &self.0.source
    }

    /// Whether it has a way to write calls.
    pub fn has_calls(&self) -> bool {
        !self.0.spec.calls.is_empty()
    }

    /// Whether it has a way to write reasoning.
    pub fn has_reasoning(&self) -> bool {
        !self.0.spec.reasoning.is_empty()
    }

    /// The markers around a block of reasoning, which some clients replay inside an assistant's content.
    #[doc(hidden)]
    pub fn reasoning_markers(&self) -> impl Iterator<Item = &str> {
        let spec = &self.0.spec;
        let blocks = spec.reasoning.iter().filter(|_| spec.messages.is_none());
        blocks
            .flat_map(|block| <[_; 2]>::from(Hole::Text.split(block)))
            .map(str::trim)
            .filter(|marker| !marker.is_empty())
    }

    /// The text that ends reasoning, for a caller that cuts it short. `None` if the format has no reasoning.
    ///
    /// In a format of messages it also starts the next message, whose header is left to the model.
    #[doc(hidden)]
    pub fn end_of_reasoning(&self) -> Option<String> {
        let spec = &self.0.spec;
        let closers = || spec.reasoning.iter().map(|block| Hole::Text.split(block).1);
        // A marker closes any reasoning, and a phrase only what a phrase opened.
        let marker = closers().find(|closer| is_marker(closer.trim()));
        let closer = marker.or(closers().next())?;
        let text = [closer, spec.message_start().unwrap_or("")].concat();
        Some(fill(&text, |_| String::new()))
    }

    /// The text that rules out more reasoning after [`end_of_reasoning`](Self::end_of_reasoning): in a format of
    /// messages the header of an answer, and else nothing.
    #[doc(hidden)]
    pub fn start_of_answer(&self) -> String {
        let spec = &self.0.spec;
        let answer = spec.messages.as_ref().and(spec.content.written());
        fill(Hole::Text.split(answer.unwrap_or("")).0, |_| String::new())
    }

    /// The tokens that end the model's turn. `{suffix}` in one stands for nothing, or for a checkpoint's own `:word`.
    pub fn end_tokens(&self) -> &[String] {
        &self.0.end_tokens
    }

    /// The other tokens that mark turns, and are never text.
    pub fn turn_tokens(&self) -> &[String] {
        &self.0.turn_tokens
    }

    /// The id under which the model should see a past call: the `given` one if it has the shape that the model needs,
    /// else one that has, and is the same on every turn. `index` counts calls over the conversation, from 0.
    pub fn history_call_id(&self, given: &str, name: &str, index: usize) -> String {
        let Some(shape) = self.0.spec.call_id.first() else {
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

    /// The text at which the decoder starts a call, wherever it stands. A call that begins with none is bare.
    #[doc(hidden)]
    pub fn call_openers(&self) -> &[String] {
        &self.0.syntax.call_openers
    }

    /// The keys of its file.
    #[doc(hidden)]
    pub fn spec(&self) -> &FormatSpec {
        &self.0.spec
    }

    #[inline]
    pub(crate) fn spellings(&self) -> &Spellings {
        self.0.spellings.get_or_init(|| Spellings::new(self))
    }

    /// Whether a marker or tag could begin anywhere in `text`, be it whole or garbled.
    pub(crate) fn may_start_marker(&self, text: &[u8]) -> bool {
        let spellings = self.spellings();
        let has_stop = text.iter().any(|&byte| spellings.stops_text(byte));
        has_stop && (self.syntax().may_start_marker(text) || spellings.may_start_marker(text))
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
