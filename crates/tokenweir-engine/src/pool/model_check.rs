//! Whether a worker serves our model. Models of one family share a tokenizer, so only their names tell them apart.
//!
//! Names are loose: `/models/current` says nothing, and `Qwen/Qwen3-8B-FP8` and `qwen3-8b-q4_k_m.gguf` are one model. So
//! a worker is kept out only for a name that is plainly another model's.

use std::collections::BTreeSet;
use std::mem;
use std::sync::RwLock;

use super::PoolOptions;
use crate::protocol::WorkerModels;

/// Words that tell how a model is packed, with `#` for a number.
const PACKING: &str = "#bit awq bf# bnb block dynamic exl# f# fp# ggml gguf gptq hf i# int# iq# mlx mxfp# nvfp# q# qat \
                       quantized ud w#a#";

/// Words that are packing after other packing, as in `Q4_K_M` and `Q8_0-00001-of-00002`.
const PACKING_DETAILS: &str = "# k l m nl of s xl xs xxs";

/// Publishers whose names others put into those of their files.
const PUBLISHERS: &str = "meta unsloth";

/// The value of the options' `worker_model` that lets any worker in.
const ANY: &str = "*";

pub(super) struct ModelCheck {
    ours: Vec<ModelName>,
    /// The operator has said what the workers call the model.
    required: Option<String>,
    /// Those of the other models that are served beside ours.
    others: RwLock<Vec<ModelName>>,
}

#[derive(PartialEq)]
struct ModelName {
    /// Those of its last part, but for its packing.
    words: BTreeSet<String>,
    /// The words of its owner on the hub, which a file's name may repeat.
    owner: BTreeSet<String>,
    /// It is a name on the hub, or has a size such as `8b` in it.
    is_telling: bool,
}

impl ModelName {
    fn new(name: &str) -> Self {
        let name = name.to_lowercase();
        let parts = Vec::from_iter(name.trim_end_matches('/').split('/'));
        // The hub's cache keeps a model under `models--OWNER--NAME/snapshots/COMMIT`.
        let mut cached = parts
            .iter()
            .filter_map(|part| part.strip_prefix("models--"));
        let on_hub = match parts[..] {
            [owner, model] if !["", ".", "..", "model", "models"].contains(&owner) => {
                Some((owner, model))
            }
            _ => cached.find_map(|folder| folder.split_once("--")),
        };
        let on_hub = on_hub.filter(|(_, model)| !model.ends_with(".gguf"));
        let (owner, model) = on_hub.unwrap_or(("", parts[parts.len() - 1]));
        let words = telling_words(model);
        let has_size = words.iter().any(|word| is_listed("#b #m #x#b", word));
        Self {
            is_telling: on_hub.is_some() || has_size,
            owner: telling_words(owner),
            words,
        }
    }

    fn is_among(&self, names: &[Self]) -> bool {
        names.iter().any(|other| {
            let mut differing = self.words.symmetric_difference(&other.words);
            differing.all(|word| self.owner.contains(word) || other.owner.contains(word))
        })
    }
}

fn telling_words(name: &str) -> BTreeSet<String> {
    let mut words = BTreeSet::new();
    let mut follows_packing = false;
    for word in split_words(name) {
        let is_detail = follows_packing && is_listed(PACKING_DETAILS, word);
        follows_packing = is_detail || is_listed(PACKING, word);
        if !follows_packing && !is_listed(PUBLISHERS, word) {
            words.insert(word.to_owned());
        }
    }
    words
}

/// Cuts at every sign but the point inside a number.
fn split_words(name: &str) -> impl Iterator<Item = &str> {
    let is_digit = |at: Option<usize>| {
        at.and_then(|at| name.as_bytes().get(at))
            .is_some_and(u8::is_ascii_digit)
    };
    let is_in_number = move |at: usize| is_digit(at.checked_sub(1)) && is_digit(Some(at + 1));
    let signs = name.match_indices(|c: char| !c.is_alphanumeric());
    let cuts = signs.filter(move |&(at, sign)| sign != "." || !is_in_number(at));
    let mut start = 0;
    let words = cuts.chain([(name.len(), "")]).map(move |(at, sign)| {
        let word = &name[start..at];
        start = at + sign.len();
        word
    });
    words.filter(|word| !word.is_empty())
}

fn is_listed(shapes: &str, word: &str) -> bool {
    let mut shape = Vec::from_iter(
        word.chars()
            .map(|c| if c.is_alphabetic() { c } else { '#' }),
    );
    shape.dedup_by(|a, b| (*a, *b) == ('#', '#'));
    shapes
        .split(' ')
        .any(|listed| listed.chars().eq(shape.iter().copied()))
}

impl ModelCheck {
    pub(super) fn new(options: &PoolOptions) -> Self {
        Self {
            ours: names(&options.model_names),
            required: options.worker_model.clone(),
            others: RwLock::default(),
        }
    }

    /// Returns whether they have changed.
    pub(super) fn set_others(&self, others: &[String]) -> bool {
        let mut known = self.others.write().unwrap();
        let former = mem::replace(&mut *known, names(others));
        former != *known
    }

    /// What the worker serves instead, if that is another model. What it loaded says more than what it calls that.
    pub(super) fn mismatch(&self, theirs: &WorkerModels) -> Option<String> {
        let mut said = [&theirs.source, &theirs.name].into_iter().flatten();
        let wrong = match self.required.as_deref() {
            Some(ANY) => None,
            Some(required) if said.clone().any(|name| name == required) => None,
            Some(_) => said.next(),
            None => {
                let mut verdicts = said.filter_map(|name| Some((name, self.is_ours(name)?)));
                verdicts
                    .next()
                    .filter(|(_, is_ours)| !is_ours)
                    .map(|(name, _)| name)
            }
        }?;
        Some(format!(
            "it serves another model, `{wrong:.200}`; if that is meant, name it with --engine-model"
        ))
    }

    /// `None` if the name does not tell.
    fn is_ours(&self, name: &str) -> Option<bool> {
        let name = ModelName::new(name);
        if name.is_among(&self.ours) {
            return Some(true);
        }
        let both_tell = name.is_telling && self.ours.iter().any(|ours| ours.is_telling);
        (both_tell || name.is_among(&self.others.read().unwrap())).then_some(false)
    }
}

fn names(names: &[String]) -> Vec<ModelName> {
    names.iter().map(|name| ModelName::new(name)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(ours: &str, required: Option<&str>) -> ModelCheck {
        ModelCheck::new(&PoolOptions {
            model_names: ours.split(' ').map(str::to_owned).collect(),
            worker_model: required.map(str::to_owned),
            ..PoolOptions::default()
        })
    }

    fn admits(check: &ModelCheck, source: &str, name: &str) -> bool {
        let theirs = WorkerModels {
            source: Some(source.into()),
            name: Some(name.into()),
            adapters: None,
        };
        check.mismatch(&theirs).is_none()
    }

    #[test]
    fn the_same_model_is_let_in_however_it_is_packed() {
        for (ours, source) in [
            ("Qwen/Qwen3-8B", "Qwen/Qwen3-8B-FP8"),
            ("Qwen/Qwen3-8B", "unsloth/Qwen3-8B-unsloth-bnb-4bit"),
            ("Qwen/Qwen3-8B", "RedHatAI/Qwen3-8B-quantized.w4a16"),
            ("Qwen/Qwen3-8B", "/models/qwen3-8b/"),
            (
                "Qwen/Qwen3-8B",
                "/m/Qwen3-8B-UD-Q4_K_XL-00001-of-00002.gguf",
            ),
            ("Qwen/Qwen3-8B", "/m/Qwen3-8B.Q4_K_M.gguf"),
            ("Qwen/Qwen3-8B", "/m/Qwen_Qwen3-8B-Q8_0.gguf"),
            (
                "Qwen/Qwen3-8B",
                "/c/unsloth_Qwen3-8B-GGUF_Qwen3-8B-Q4_K_M.gguf",
            ),
            (
                "Qwen/Qwen3-8B",
                "/hub/models--Qwen--Qwen3-8B/snapshots/b968",
            ),
            ("unsloth/Qwen3-8B-GGUF:Q4_K_M", "Qwen/Qwen3-8B"),
            ("ibm-granite/granite-4.0-350m", "granite-4.0-350m-q8_0.gguf"),
            (
                "meta-llama/Llama-3.1-8B-Instruct",
                "x/Meta-Llama-3.1-8B-Instruct-AWQ-INT4",
            ),
            ("Qwen/Qwen3-8B", "/models/current"),
            ("Qwen/Qwen3-8B", "models/current"),
            ("/data/tokenizer", "Qwen/Qwen3-8B"),
        ] {
            assert!(
                admits(&check(ours, None), source, "default"),
                "{ours} {source}"
            );
        }
    }

    #[test]
    fn a_relative_is_kept_out_even_under_our_name() {
        for (ours, source) in [
            ("Qwen/Qwen3-8B qwen", "Qwen/Qwen3-32B"),
            ("Qwen/Qwen3-8B qwen", "Qwen/Qwen3-8B-Base"),
            ("Qwen/Qwen3-4B-Instruct-2507 qwen", "Qwen/Qwen3-4B"),
            ("Qwen/Qwen3-8B qwen", "/m/Qwen3-0.6B-Q8_0.gguf"),
            (
                "/data/qwen3-8b qwen",
                "/hub/models--Qwen--QwQ/snapshots/976",
            ),
            (
                "meta-llama/Llama-3.1-70B-Instruct qwen",
                "meta-llama/Llama-3.3-70B-Instruct",
            ),
            ("zai-org/GLM-4.6 qwen", "zai-org/GLM-4.5-FP8"),
            ("MiniMaxAI/MiniMax-M2 qwen", "MiniMaxAI/MiniMax-M2.1"),
            ("moonshotai/Kimi-K2 qwen", "moonshotai/Kimi-K3"),
        ] {
            assert!(
                !admits(&check(ours, None), source, "qwen"),
                "{ours} {source}"
            );
        }
    }

    #[test]
    fn a_name_that_says_little_counts_if_another_model_has_it() {
        let check = check("/data/a support", None);
        assert!(admits(&check, "/model", "sales"));
        check.set_others(&["sales".into()]);
        assert!(!admits(&check, "/model", "sales"));
        assert!(admits(&check, "/mnt/a", "sales"));
    }

    #[test]
    fn the_operator_has_the_last_word() {
        let tuned = check("Qwen/Qwen3-8B", Some("acme/sql-8b"));
        assert!(admits(&tuned, "acme/sql-8b", "x") && admits(&tuned, "/m", "acme/sql-8b"));
        assert!(!admits(&tuned, "Qwen/Qwen3-8B", "x"));
        assert!(tuned.mismatch(&WorkerModels::default()).is_none());
        assert!(admits(
            &check("Qwen/Qwen3-8B", Some(ANY)),
            "Qwen/Qwen3-32B",
            "x"
        ));
    }
}
