//! A finished grammar, and its text for each engine.

use std::fmt;
use std::sync::{Arc, OnceLock};

use crate::ConstraintError;
use crate::build;
use crate::demand::Demand;
use crate::markers::Markers;
use crate::place::Place;
use crate::rules::Rule;
use crate::write;

/// What a model may write from the end of its prompt up to, but without, the token that ends its turn.
///
/// Cloning one is cheap, and each text is written once.
#[derive(Clone)]
pub struct Grammar(Arc<Built>);

struct Built {
    markers: Arc<Markers>,
    demand: Arc<Demand>,
    place: Place,
    rules: Vec<Rule>,
    lark: OnceLock<String>,
    structural_tag: OnceLock<String>,
    spelled_structural_tag: OnceLock<String>,
    gbnf: OnceLock<String>,
}

impl Grammar {
    pub(crate) fn new(
        markers: Arc<Markers>,
        demand: Arc<Demand>,
        place: Place,
    ) -> Result<Self, ConstraintError> {
        let rules = build::rules(&markers, &demand, place)?;
        let (lark, structural_tag, spelled_structural_tag, gbnf) = Default::default();
        Ok(Self(Arc::new(Built {
            markers,
            demand,
            place,
            rules,
            lark,
            structural_tag,
            spelled_structural_tag,
            gbnf,
        })))
    }

    /// The grammar in the Lark dialect of llguidance.
    pub fn lark(&self) -> &str {
        self.0.lark.get_or_init(|| write::lark(&self.0.rules))
    }

    /// The grammar as a structural tag of xgrammar, which vLLM and SGLang take. It needs xgrammar 0.1.33 or later.
    pub fn structural_tag(&self) -> &str {
        self.0
            .structural_tag
            .get_or_init(|| write::structural_tag(&self.0.rules))
    }

    /// The same for xgrammar 0.1.32, as in TensorRT-LLM, which cannot name a token. Each marker is given as its text,
    /// so the model may also spell it from ordinary tokens.
    pub fn spelled_structural_tag(&self) -> &str {
        let Built { markers, rules, .. } = &*self.0;
        self.0.spelled_structural_tag.get_or_init(|| {
            let spell = |rule: &Rule| rule.with_tokens_spelled(|id| markers.spelling(id));
            write::structural_tag(&Vec::from_iter(rules.iter().map(spell)))
        })
    }

    /// The grammar in the GBNF of llama.cpp.
    pub fn gbnf(&self) -> &str {
        self.0.gbnf.get_or_init(|| write::gbnf(&self.0.rules))
    }

    /// The grammar for what follows `output`, for an engine that takes over a generation.
    ///
    /// There is none once the output has entered a call or a JSON answer, or if it ends inside a marker.
    #[doc(hidden)]
    pub fn after(&self, output: &str) -> Option<Self> {
        let Built {
            markers,
            demand,
            place,
            ..
        } = &*self.0;
        if output.is_empty() {
            return Some(self.clone());
        }
        match place.after_output(output, markers)? {
            Place::Content(_) if !demand.allows_prose() => None,
            next if next == *place => Some(self.clone()),
            next => Self::new(markers.clone(), demand.clone(), next).ok(),
        }
    }

    /// Roughly the bytes that it holds, with one of its texts.
    pub(crate) fn footprint(&self) -> usize {
        self.0.rules.len() * 512 + self.0.demand.schemas.parts() * 256
    }
}

/// It shows no rules, since they hold the request's own text.
impl fmt::Debug for Grammar {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter
            .debug_struct("Grammar")
            .field("place", &self.0.place)
            .finish_non_exhaustive()
    }
}
