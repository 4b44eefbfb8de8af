//! Holding a generation to a grammar, with llguidance.

use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::thread;

use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::{ApproximateTokEnv, TokEnv, TokRxInfo, TokTrie};
use llguidance::{Matcher, ParserFactory};
use tokenweir_core::{TokenKind, Vocabulary};
use tokenweir_engine::EngineError;
use tokenweir_grammar::Grammar;
use tokio::sync::oneshot;

/// How many compiled grammars are kept for reuse.
const KEPT_GRAMMARS: usize = 16;

/// llguidance recurses once for each rule on a path, and a schema may be thousands of references deep.
const COMPILER_STACK_BYTES: usize = 256 << 20;

/// Compiles the grammars of one model.
pub(crate) struct Guides {
    vocabulary: Arc<Vocabulary>,
    /// The number of logits, which may be more than the tokenizer has tokens.
    size: usize,
    end_ids: Vec<u32>,
    /// Made for the first grammar, so that a server without any never pays for it.
    factory: OnceLock<Result<ParserFactory, EngineError>>,
    /// The most recently used first, each with the salt of the requests that may reuse it.
    compiled: Mutex<VecDeque<(Option<u64>, Grammar, Matcher)>>,
}

impl Guides {
    pub(crate) fn new(vocabulary: Arc<Vocabulary>, size: usize, end_ids: Vec<u32>) -> Self {
        Self {
            vocabulary,
            size,
            end_ids,
            factory: OnceLock::new(),
            compiled: Mutex::default(),
        }
    }

    /// A guide at the start of the grammar. Compiling holds up neither the caller's thread nor running generations.
    pub(crate) async fn start(
        self: Arc<Self>,
        grammar: Grammar,
        salt: Option<u64>,
    ) -> Result<Guide, EngineError> {
        let (sender, receiver) = oneshot::channel();
        let compiler = thread::Builder::new().stack_size(COMPILER_STACK_BYTES);
        compiler
            .spawn(move || drop(sender.send(self.guide(grammar, salt))))
            .map_err(failed)?;
        receiver.await.map_err(failed)?
    }

    fn guide(&self, grammar: Grammar, salt: Option<u64>) -> Result<Guide, EngineError> {
        let mut compiled = self.compiled.lock().unwrap_or_else(PoisonError::into_inner);
        let known = compiled
            .iter()
            .position(|(owner, known, _)| *owner == salt && known.lark() == grammar.lark());
        let matcher = match known.and_then(|index| compiled.remove(index)) {
            Some((.., matcher)) => matcher,
            None => self.compile(&grammar)?,
        };
        let guide = Guide(matcher.deep_clone());
        compiled.push_front((salt, grammar, matcher));
        compiled.truncate(KEPT_GRAMMARS);
        Ok(guide)
    }

    fn compile(&self, grammar: &Grammar) -> Result<Matcher, EngineError> {
        let factory = self
            .factory
            .get_or_init(|| self.factory())
            .as_ref()
            .map_err(Clone::clone)?;
        let parser = factory.create_parser(TopLevelGrammar::from_lark(grammar.lark().to_owned()));
        let refusal = |error| {
            EngineError::Refused(format!(
                "the grammar cannot be compiled: {:.300}",
                format!("{error}")
            ))
        };
        Ok(Matcher::new(Ok(parser.map_err(refusal)?)))
    }

    fn factory(&self) -> Result<ParserFactory, EngineError> {
        let no_end = || {
            EngineError::Refused(
                "the model has no token that could end a constrained output".into(),
            )
        };
        let info = TokRxInfo::new(self.size as u32, *self.end_ids.first().ok_or_else(no_end)?);
        let words: Vec<_> = (0..info.vocab_size).map(|id| self.word(id)).collect();
        let trie = TokTrie::from(&info, &words).with_eos_tokens(&self.end_ids);
        let tokenizer: TokEnv = Arc::new(ApproximateTokEnv::new(trie));
        let mut factory = ParserFactory::new_simple(&tokenizer).map_err(failed)?;
        factory.quiet().limits_mut().verbose_errors = false;
        Ok(factory)
    }

    /// llguidance tells a special token, which no text matches, by its first byte.
    fn word(&self, id: u32) -> Vec<u8> {
        match (self.vocabulary.kind(id), self.vocabulary.bytes(id)) {
            (TokenKind::Ordinary, [TokTrie::SPECIAL_TOKEN_MARKER, ..]) => Vec::new(),
            (TokenKind::Ordinary, bytes) => bytes.to_vec(),
            (_, bytes) => [&[TokTrie::SPECIAL_TOKEN_MARKER], bytes].concat(),
        }
    }
}

impl fmt::Debug for Guides {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Guides").finish_non_exhaustive()
    }
}

/// One generation's place in its grammar.
pub(crate) struct Guide(Matcher);

impl Guide {
    /// Rules out the tokens that the grammar does not allow next.
    pub(crate) fn mask(&mut self, scores: &mut [f32]) -> Result<(), EngineError> {
        let allowed = self.0.compute_mask_or_eos().map_err(failed)?;
        let ruled_out = (0..).zip(scores).filter(|&(id, _)| !allowed.is_allowed(id));
        ruled_out.for_each(|(_, score)| *score = f32::NEG_INFINITY);
        Ok(())
    }

    pub(crate) fn accept(&mut self, id: u32) -> Result<(), EngineError> {
        self.0.consume_token(id).map_err(failed)
    }
}

fn failed(error: impl fmt::Display) -> EngineError {
    EngineError::Failed(format!(
        "it could not follow the grammar: {:.300}",
        error.to_string()
    ))
}
