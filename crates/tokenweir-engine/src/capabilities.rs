//! What only some engines can do.

use crate::Request;

/// Something that a [`Request`] may need, and that an engine may lack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Capability {
    /// It orders requests by [`Request::priority`].
    Priority,
    /// It keeps the caches of different [`Request::client_salt`]s apart.
    CacheSalt,
    /// It draws only the sampling's `allowed_token_ids`.
    AllowedTokenIds,
    /// It never writes the sampling's `bad_words`.
    BadWords,
    /// It reports the logprobs of the prompt.
    PromptLogprobs,
    /// It takes [`Request::images`] in PNG, JPEG and GIF.
    Images,
    /// It takes images in WebP too.
    WebP,
    /// It takes the ids of a prompt with images as they are, and does not tokenize their text anew.
    IdsBesideImages,
    /// It generates with the [`Request::adapter`].
    Adapters,
}

impl Capability {
    /// The field that clients ask for it with.
    pub fn name(self) -> &'static str {
        match self {
            Self::Priority => "priority",
            Self::CacheSalt => "cache_salt",
            Self::AllowedTokenIds => "allowed_token_ids",
            Self::BadWords => "bad_words",
            Self::PromptLogprobs => "prompt_logprobs",
            Self::Images => "image",
            Self::WebP => "image/webp",
            Self::IdsBesideImages => "ids beside images",
            Self::Adapters => "model",
        }
    }
}

/// A set of capabilities. The default is empty.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Capabilities(u32);

impl Capabilities {
    /// Whether this one is among them.
    pub fn contains(self, capability: Capability) -> bool {
        self.with(capability) == self
    }

    /// These and one more.
    #[must_use]
    pub fn with(self, capability: Capability) -> Self {
        Self(self.0 | 1 << capability as u32)
    }

    /// Those that both sets have.
    #[must_use]
    pub(crate) fn intersection(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    /// The first capability that the request needs and this set lacks.
    pub(crate) fn missing_for(self, request: &Request) -> Option<Capability> {
        request.needs().find(|&needed| !self.contains(needed))
    }
}

impl FromIterator<Capability> for Capabilities {
    fn from_iter<I: IntoIterator<Item = Capability>>(capabilities: I) -> Self {
        capabilities.into_iter().fold(Self::default(), Self::with)
    }
}

impl<const COUNT: usize> From<[Capability; COUNT]> for Capabilities {
    fn from(capabilities: [Capability; COUNT]) -> Self {
        Self::from_iter(capabilities)
    }
}
