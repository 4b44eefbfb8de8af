//! A finished grammar, and its text for each engine.

use std::fmt;
use std::sync::{Arc, OnceLock};

use crate::ConstraintError;
use crate::build;
use crate::demand::Demand;
use crate::markers::Markers;
use crate::onset::{Onset, Preamble};
use crate::rules::Rule;
use crate::write;

/// What a model may write from the end of its prompt up to, but without, the token that ends its turn.
///
/// Cloning one is cheap, and each text is written once.
#[derive(Clone)]
pub struct Grammar {
    built: Arc<BuiltGrammar>,
    preamble: Arc<Preamble>,
}

/// The part of a grammar that requests with the same demand and onset share.
pub(crate) struct BuiltGrammar {
    markers: Arc<Markers>,
    demand: Arc<Demand>,
    onset: Onset,
    rules: Vec<Rule>,
    lark: OnceLock<String>,
    structural_tag: OnceLock<String>,
    spelled_structural_tag: OnceLock<String>,
    gbnf: OnceLock<String>,
}

impl BuiltGrammar {
    pub(crate) fn new(
        markers: Arc<Markers>,
        demand: Arc<Demand>,
        onset: Onset,
    ) -> Result<Arc<Self>, ConstraintError> {
        Ok(Arc::new(Self {
            rules: build::rules(&markers, &demand, onset)?,
            markers,
            demand,
            onset,
            lark: OnceLock::new(),
            structural_tag: OnceLock::new(),
            spelled_structural_tag: OnceLock::new(),
            gbnf: OnceLock::new(),
        }))
    }

    /// Roughly the bytes that it holds, with one of its texts.
    pub(crate) fn footprint(&self) -> usize {
        self.rules.len() * 512 + self.demand.parts() * 256
    }
}

impl Grammar {
    pub(crate) fn new(built: Arc<BuiltGrammar>, preamble: Preamble) -> Self {
        let preamble = Arc::new(preamble);
        Self { built, preamble }
    }

    /// The grammar in the Lark dialect of llguidance.
    pub fn lark(&self) -> &str {
        self.built
            .lark
            .get_or_init(|| write::lark(&self.built.rules))
    }

    /// The grammar as a structural tag of xgrammar, which vLLM and SGLang take. It needs xgrammar 0.1.33 or later.
    pub fn structural_tag(&self) -> &str {
        self.built
            .structural_tag
            .get_or_init(|| write::structural_tag(&self.built.rules))
    }

    /// The same for xgrammar 0.1.32, as in TensorRT-LLM, which cannot name a token. Each marker is given as its text,
    /// so the model may also spell it from ordinary tokens.
    pub fn spelled_structural_tag(&self) -> &str {
        let BuiltGrammar { markers, rules, .. } = &*self.built;
        self.built.spelled_structural_tag.get_or_init(|| {
            let spell = |rule: &Rule| rule.with_tokens_spelled(|id| markers.spelling(id));
            write::structural_tag(&Vec::from_iter(rules.iter().map(spell)))
        })
    }

    /// The grammar in the GBNF of llama.cpp.
    pub fn gbnf(&self) -> &str {
        self.built
            .gbnf
            .get_or_init(|| write::gbnf(&self.built.rules))
    }

    /// The grammar for what follows `output`, for a generation that goes on from there: on another worker, or after
    /// its reasoning was [ended](tokenweir_core::Format::end_of_reasoning) for it.
    ///
    /// There is none once the output has entered a call or a constrained answer, or if it ends inside a marker.
    #[doc(hidden)]
    pub fn after(&self, output: &str) -> Option<Self> {
        if output.is_empty() {
            return Some(self.clone());
        }
        let BuiltGrammar {
            markers, demand, ..
        } = &*self.built;
        let preamble = self.preamble.followed_by(output);
        let onset = preamble.onset_after_output(markers, demand)?;
        let built = if onset == self.built.onset {
            self.built.clone()
        } else {
            BuiltGrammar::new(markers.clone(), demand.clone(), onset).ok()?
        };
        Some(Self::new(built, preamble))
    }
}

/// It shows no rules, since they hold the request's own text.
impl fmt::Debug for Grammar {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.built.fmt(formatter)
    }
}

impl fmt::Debug for BuiltGrammar {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter
            .debug_struct("Grammar")
            .field("onset", &self.onset)
            .finish_non_exhaustive()
    }
}
