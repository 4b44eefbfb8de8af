//! Whether a worker serves our model. Models of one family share a tokenizer, so only their names tell them apart.
//!
//! Names are loose: `/models/current` says nothing, and `Qwen/Qwen3-8B-FP8` and `qwen3-8b-q4_k_m.gguf` are one model. So
//! a worker is kept out only for a name that contradicts ours, or that another model here has.

use std::collections::{BTreeMap, BTreeSet};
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

const SIZES: &str = "#b #m #x#b";

/// Words for a model that is tuned to chat.
const TUNED: &str = "chat instruct it";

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
    words: Vec<String>,
    /// The words of its owner on the hub, which a file's name may repeat.
    owner: Vec<String>,
    /// It is a name on the hub, or has a size such as `8b` in it.
    is_telling: bool,
}

/// What a worker's name for its model says.
#[derive(PartialEq)]
enum Verdict {
    Ours,
    /// It is none of our names, and does not contradict them.
    Unlike,
    Another,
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
        let has_size = words.iter().any(|word| is_listed(SIZES, word));
        Self {
            is_telling: on_hub.is_some() || has_size,
            owner: telling_words(owner),
            words,
        }
    }

    fn is_among(&self, names: &[Self]) -> bool {
        names.iter().any(|other| {
            let [ours, theirs] = [self, other].map(|name| BTreeSet::from_iter(&name.words));
            let mut differing = ours.symmetric_difference(&theirs);
            differing.all(|word| self.owner.contains(word) || other.owner.contains(word))
        })
    }

    fn contradicts(&self, other: &Self) -> bool {
        // `qwen2-5-0-5b` is a spelling of `Qwen2.5-0.5B`.
        let has_other_digits = !self.digits().eq(other.digits());
        has_other_digits && (self.has_other_size(other) || self.has_other_version(other))
            || self.has_other_tuning(other)
    }

    /// The words up to its size. Later ones may be anything, such as `tp2`.
    fn head(&self) -> &[String] {
        let size = self.words.iter().position(|word| is_listed(SIZES, word));
        size.map_or(&self.words[..], |at| &self.words[..=at])
    }

    fn digits(&self) -> impl Iterator<Item = char> {
        let letters = self.head().iter().flat_map(|word| word.chars());
        letters.filter(char::is_ascii_digit)
    }

    fn has_other_size(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other].map(|name| {
            BTreeSet::from_iter(name.words.iter().filter(|word| is_listed(SIZES, word)))
        });
        !ours.is_subset(&theirs) && !theirs.is_subset(&ours)
    }

    fn has_other_version(&self, other: &Self) -> bool {
        let theirs = other.versions();
        let mut ours = self.versions().into_iter();
        ours.any(|(family, number)| theirs.get(family).is_some_and(|&theirs| theirs != number))
    }

    /// Each number by what it follows, as in `qwen3` and `llama-3.1`.
    fn versions(&self) -> BTreeMap<&str, &str> {
        let (mut versions, mut previous) = (BTreeMap::new(), "");
        for word in self.head() {
            let letters = word.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
            let number = &word[letters.len()..];
            if !number.is_empty() {
                let family = if letters.is_empty() {
                    previous
                } else {
                    letters
                };
                versions.insert(family, number.trim_end_matches(".0"));
            }
            previous = word;
        }
        versions
    }

    /// A name that says neither `base` nor `instruct` may be either, but one owner does not give a model two names.
    fn has_other_tuning(&self, other: &Self) -> bool {
        let has_same_owner = !self.owner.is_empty() && self.owner == other.owner;
        let (ours, theirs) = (self.is_tuned(), other.is_tuned());
        ours != theirs && (has_same_owner || ours.is_some() && theirs.is_some())
    }

    fn is_tuned(&self) -> Option<bool> {
        let says = |listed| self.words.iter().any(|word| is_listed(listed, word));
        (says(TUNED) != says("base")).then(|| says(TUNED))
    }
}

fn telling_words(name: &str) -> Vec<String> {
    let mut words = Vec::new();
    let mut follows_packing = false;
    for word in split_words(name) {
        let is_detail = follows_packing && is_listed(PACKING_DETAILS, word);
        follows_packing = is_detail || is_listed(PACKING, word);
        if !follows_packing && !is_listed(PUBLISHERS, word) {
            words.push(word.replace('_', "."));
        }
    }
    words
}

/// Cuts at every sign but the point inside a number, which is `_` in `qwen2_5` but not in `qwen3_8b`.
fn split_words(name: &str) -> impl Iterator<Item = &str> {
    let is_digit = |at: Option<usize>| {
        at.and_then(|at| name.as_bytes().get(at))
            .is_some_and(u8::is_ascii_digit)
    };
    let is_in_number = move |at: usize| is_digit(at.checked_sub(1)) && is_digit(Some(at + 1));
    let signs = name.match_indices(|c: char| !c.is_alphanumeric());
    let is_point = move |at: usize, sign: &str| match sign {
        "." => is_in_number(at),
        "_" => {
            let after_digits = name[at + 1..].trim_start_matches(|c: char| c.is_ascii_digit());
            is_in_number(at) && !after_digits.starts_with(char::is_alphabetic)
        }
        _ => false,
    };
    let cuts = signs.filter(move |&(at, sign)| !is_point(at, sign));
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

    /// What the worker serves instead, if that is another model.
    pub(super) fn mismatch(&self, theirs: &WorkerModels) -> Option<String> {
        let mut said = [&theirs.source, &theirs.name].into_iter().flatten();
        let wrong = match self.required.as_deref() {
            Some(ANY) => None,
            Some(required) if said.clone().any(|name| name == required) => None,
            Some(_) => said.next(),
            None => self.name_judged(theirs, &Verdict::Another),
        }?;
        Some(format!(
            "it serves another model, `{wrong:.200}`; if that is meant, name it with --engine-model"
        ))
    }

    /// A warning about a worker that is let in under a name that is none of ours.
    pub(super) fn doubt(&self, theirs: &WorkerModels) -> Option<String> {
        let name = self.name_judged(theirs, &Verdict::Unlike)?;
        self.required.is_none().then(|| {
            format!("it has loaded `{name:.200}`, which may not be this model; if it is, name it with --engine-model")
        })
    }

    /// The name that decides, if this is the verdict on it. What a worker loaded says more than what it calls that.
    fn name_judged<'a>(&self, theirs: &'a WorkerModels, wanted: &Verdict) -> Option<&'a String> {
        let mut said = [&theirs.source, &theirs.name].into_iter().flatten();
        let (name, verdict) = said.find_map(|name| Some((name, self.verdict(name)?)))?;
        (verdict == *wanted).then_some(name)
    }

    /// `None` if the name does not tell.
    fn verdict(&self, name: &str) -> Option<Verdict> {
        let name = ModelName::new(name);
        let telling = Vec::from_iter(self.ours.iter().filter(|ours| ours.is_telling));
        if name.is_among(&self.ours) {
            Some(Verdict::Ours)
        } else if name.is_among(&self.others.read().unwrap()) {
            Some(Verdict::Another)
        } else if !name.is_telling || telling.is_empty() {
            None
        } else if telling.iter().all(|ours| name.contradicts(ours)) {
            Some(Verdict::Another)
        } else {
            Some(Verdict::Unlike)
        }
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
    fn a_name_that_only_differs_is_let_in_with_a_warning() {
        for (ours, source, is_doubted) in [
            (
                "openai/gpt-oss-20b",
                "/c/ggml-org_gpt-oss-20b-GGUF_gpt-oss-20b-mxfp4.gguf",
                true,
            ),
            (
                "Qwen/Qwen2.5-7B-Instruct",
                "/models/qwen2_5-7b-instruct",
                false,
            ),
            (
                "Qwen/Qwen2.5-7B-Instruct",
                "/models/qwen2_5_7b_instruct",
                false,
            ),
            ("Qwen/Qwen2.5-7B-Instruct", "/models/qwen25-7b", true),
            ("Qwen/Qwen2.5-7B", "/models/qwen2.5-7b-base", true),
            ("Qwen/Qwen3-0.6B", "/models/qwen3-0_6b", true),
            ("Qwen/Qwen3-8B", "/models/qwen3_8b", false),
            ("Qwen/Qwen3-8B", "/engines/qwen3-8b-tp2", true),
            ("Qwen/Qwen3-8B", "checkpoints/final", true),
            ("Qwen/Qwen3-8B", "checkpoints/step-500", true),
        ] {
            let theirs = WorkerModels {
                source: Some(source.into()),
                ..WorkerModels::default()
            };
            let check = check(ours, None);
            assert_eq!(check.mismatch(&theirs), None);
            assert_eq!(check.doubt(&theirs).is_some(), is_doubted, "{source}");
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
                "/hub/models--Qwen--Qwen3-4B/snapshots/976",
            ),
            ("Qwen/Qwen3-8B qwen", "/models/qwen2_5-8b"),
            ("Qwen/Qwen2.5-7B-Instruct qwen", "/models/qwen2.5-7b-base"),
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
