//! Text to ids and back, exactly as the tokenizer's own library has it.

mod added;
mod bound;
mod byte_level;
mod charsmap;
mod common;
mod encode;
mod files;
mod gguf;
mod pieces;
mod segmenter;
mod sentencepiece;
mod tekken;
mod tiktoken;
mod vocabulary;
mod whole;
mod words;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use tokenizers::PostProcessor;
use tokenweir_core::Vocabulary;

pub(crate) use self::added::AddedTokens;
use self::bound::TokenBound;
use self::common::CommonWords;
pub(crate) use self::encode::TextEncoder;
use self::files::TokenizerParts;
pub(crate) use self::gguf::gguf_adds_bos;
use self::segmenter::Segmenter;
pub(crate) use self::sentencepiece::mistral_version;
pub(crate) use self::tekken::TekkenSettings;
use self::whole::WholeWords;
use self::words::WordFinder;
use crate::control::BREAK;
use crate::{Checkpoint, LoadError, PromptError, defaults};

/// A checkpoint's tokenizer.
pub struct Tokenizer {
    library: tokenizers::Tokenizer,
    segmenter: Option<Segmenter>,
    added: AddedTokens,
    bound: TokenBound,
    word_finder: Option<WordFinder>,
    whole_words: Option<WholeWords>,
    common_words: CommonWords,
    vocabulary: Arc<Vocabulary>,
    special_tokens: BTreeMap<String, String>,
}

impl Tokenizer {
    /// Loads a GGUF's tokenizer, `tokenizer.json`, `tiktoken.model`, `tekken.json` or SentencePiece's `tokenizer.model`,
    /// with what the checkpoint's configuration adds to it.
    pub fn load(checkpoint: &Checkpoint) -> Result<Self, LoadError> {
        let (parts, path) = files::read(checkpoint.tokenizer_files())?;
        let TokenizerParts {
            library,
            segmenter,
            special_tokens,
        } = parts;
        let mut end_ids = defaults::end_ids(checkpoint)?;
        end_ids.extend(
            special_tokens
                .get("eos_token")
                .and_then(|token| library.token_to_id(token)),
        );
        let vocabulary =
            vocabulary::build(&library, &end_ids).map_err(|cause| LoadError::file(path, cause))?;
        let split = encode::word_split(&library).map(|(split, _)| split);
        let mut tokenizer = Self {
            common_words: CommonWords::default(),
            added: AddedTokens::new(&library),
            bound: TokenBound::new(&library, &vocabulary),
            word_finder: split.and_then(WordFinder::new),
            whole_words: split.and_then(|_| WholeWords::new(library.get_model())),
            library,
            segmenter,
            vocabulary: Arc::new(vocabulary),
            special_tokens,
        };
        tokenizer.common_words = TextEncoder::new(&tokenizer).find_common_words();
        Ok(tokenizer)
    }

    /// The ids of a text, with none added. A control token spelled in the text becomes its id.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>, PromptError> {
        let mut ids = Vec::new();
        TextEncoder::new(self).encode(text, &mut ids)?;
        Ok(ids)
    }

    /// A number of ids that the text is sure to have, found far sooner than they are. It can be as low as 0.
    #[doc(hidden)]
    pub fn fewest_tokens(&self, text: &str) -> usize {
        let pieces = self.added.between(text).flat_map(|text| text.split(BREAK));
        pieces.map(|piece| self.bound.fewest_cuts(piece)).sum()
    }

    /// Refuses a text of over 1 MiB whose [fewest tokens](Self::fewest_tokens) overflow the context. A shorter one is
    /// soon tokenized, and its exact count tells a client how much to drop.
    #[doc(hidden)]
    pub fn check_length(&self, text: &str, context_length: usize) -> Result<(), PromptError> {
        if text.len() <= context_length.max(1 << 20) {
            return Ok(());
        }
        let fewest_tokens = self.fewest_tokens(text);
        if fewest_tokens > context_length {
            return Err(PromptError::TooLong {
                fewest_tokens,
                context_length,
            });
        }
        Ok(())
    }

    /// Puts the tokens around `ids` that the tokenizer adds to a text with no chat template, such as a first BOS.
    pub fn add_special_tokens(&self, ids: Vec<u32>) -> Result<Vec<u32>, PromptError> {
        let Some(processor) = self.library.get_post_processor() else {
            return Ok(ids);
        };
        let text = ids
            .into_iter()
            .map(|id| (id, String::new(), (0, 0), None, 0))
            .collect();
        let framed = processor
            .process(text, None, true)
            .map_err(|error| PromptError::Tokenizer(error.to_string()))?;
        Ok(framed.get_ids().to_vec())
    }

    /// The text of these ids, control tokens included. Bytes that are not UTF-8 read as U+FFFD.
    pub fn decode(&self, ids: &[u32]) -> String {
        self.library
            .decode(ids, false)
            .expect("the decoder was run on every token at load")
    }

    /// Every token's bytes and kind.
    pub fn vocabulary(&self) -> &Arc<Vocabulary> {
        &self.vocabulary
    }

    /// Whether text in a request that spells this token is kept from becoming it. That holds for special tokens, and
    /// for added ones that start with punctuation, such as `<tool_call>`.
    #[doc(hidden)]
    pub fn is_control(&self, id: u32) -> bool {
        self.added.is_control(id)
    }

    /// The tokens that a template knows by name, such as `bos_token`.
    pub(crate) fn special_tokens(&self) -> &BTreeMap<String, String> {
        &self.special_tokens
    }

    pub(crate) fn added_tokens(&self) -> &AddedTokens {
        &self.added
    }
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tokenizer")
            .field("tokens", &self.vocabulary.len())
            .finish_non_exhaustive()
    }
}
