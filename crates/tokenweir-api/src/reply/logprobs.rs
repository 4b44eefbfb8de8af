//! The logprobs of the content, as OpenAI's APIs spell them.

use serde::Serialize;
use tokenweir_core::Vocabulary;
use tokenweir_types::Logprobs;

/// What OpenAI sends for minus infinity, which JSON cannot hold.
const LEAST_LOGPROB: f32 = -9999.0;

/// A token with its logprobs. One of the content is clipped to its visible part.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct TokenLogprob {
    #[serde(flatten)]
    pub(crate) drawn: ScoredToken,
    pub(crate) top_logprobs: Vec<ScoredToken>,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct ScoredToken {
    pub(crate) token: String,
    pub(crate) logprob: f32,
    pub(crate) bytes: Vec<u8>,
}

impl TokenLogprob {
    /// A token whose logprob nobody knows, such as a prompt's first. In JSON it is null.
    pub(super) fn unscored(token: ScoredToken) -> Self {
        Self {
            drawn: ScoredToken {
                logprob: f32::NAN,
                ..token
            },
            top_logprobs: Vec::new(),
        }
    }

    pub(crate) fn is_scored(&self) -> bool {
        !self.drawn.logprob.is_nan()
    }

    pub(super) fn new(
        visible: &[u8],
        logprobs: &Logprobs,
        top: usize,
        vocabulary: &Vocabulary,
    ) -> Self {
        let candidate =
            |&(id, logprob): &(u32, f32)| ScoredToken::new(vocabulary.bytes(id), logprob);
        Self {
            drawn: ScoredToken::new(visible, logprobs.logprob),
            top_logprobs: logprobs.top.iter().take(top).map(candidate).collect(),
        }
    }
}

impl ScoredToken {
    pub(super) fn new(bytes: &[u8], logprob: f32) -> Self {
        let logprob = if logprob.is_finite() {
            logprob.max(LEAST_LOGPROB)
        } else {
            LEAST_LOGPROB
        };
        Self {
            token: String::from_utf8_lossy(bytes).into_owned(),
            logprob,
            bytes: bytes.to_vec(),
        }
    }
}
