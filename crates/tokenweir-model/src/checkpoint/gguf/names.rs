//! What the name of a GGUF says, as in `Qwen3-8B-Q4_K_M-00001-of-00002.gguf`.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;

/// Finds the model, the quantization and the number of the part.
static NAME: LazyLock<Regex> = LazyLock::new(|| {
    let quant = r"(?:UD-)?(?:[IT]?Q[0-9][A-Z0-9_]*|B?FP?(?:16|32)|[A-Z]{2}FP4[A-Z_]*)";
    let part = "-(?<part>[0-9]{5})-of-[0-9]{5}";
    let pattern =
        format!(r"(?si)^(?<model>.*?)(?:(?:^|[-._/])(?<quant>{quant}))?(?:{part})?\.gguf$");
    Regex::new(&pattern).expect("the pattern is valid")
});

fn field<'a>(name: &'a str, field: &str) -> Option<&'a str> {
    Some(NAME.captures(name)?.name(field)?.as_str())
}

pub(super) fn is_gguf(name: &str) -> bool {
    name.to_ascii_lowercase().ends_with(".gguf")
}

fn is_projector(name: &str) -> bool {
    is_gguf(name) && name.to_ascii_lowercase().contains("mmproj")
}

/// The whole models and the first parts of the split ones.
fn models(all: &[String]) -> impl Iterator<Item = &str> {
    let is_first_part = |name| field(name, "part").is_none_or(|part| part == "00001");
    let all = all.iter().map(String::as_str);
    all.filter(move |&name| is_gguf(name) && !is_projector(name) && is_first_part(name))
}

/// The name of another part of the same split model. Numbers start at 1.
pub(super) fn part(name: &str, number: u32) -> Option<String> {
    let own = NAME.captures(name)?.name("part")?;
    let (before, after) = (&name[..own.start()], &name[own.end()..]);
    Some(format!("{before}{number:05}{after}"))
}

/// What may follow the colon in `REPO:QUANT`: each model's quantization or, if its name tells none, that name.
pub(in crate::checkpoint) fn quants(all: &[String]) -> Vec<String> {
    let quants = models(all).map(|name| field(name, "quant").unwrap_or(name).to_owned());
    BTreeSet::from_iter(quants).into_iter().collect()
}

/// The model of this quantization, or of this very name.
pub(super) fn of_quant<'a>(all: &'a [String], wanted: &str) -> Option<&'a str> {
    let has_quant = |name, quant: &str| {
        field(name, "quant").is_some_and(|found| found.eq_ignore_ascii_case(quant))
    };
    let exact = models(all).find(|&name| name == wanted || has_quant(name, wanted));
    exact.or_else(|| models(all).find(|&name| has_quant(name, &format!("UD-{wanted}"))))
}

/// Of several projectors, the one in 16-bit floats, which every device runs.
pub(super) fn projector(all: &[String]) -> Option<&str> {
    let is_f16 = |name| field(name, "quant").is_some_and(|quant| quant.eq_ignore_ascii_case("F16"));
    let projectors = all
        .iter()
        .map(String::as_str)
        .filter(|name| is_projector(name));
    projectors.min_by_key(|&name| !is_f16(name))
}

/// Whether any of these is another model than `own`, and not just another quantization of it.
pub(super) fn has_other_model(all: &[String], own: &str) -> bool {
    models(all).any(|name| field(name, "model") != field(own, "model"))
}

pub(super) fn mentions_model(name: &str, own: &str) -> bool {
    let model = field(own, "model").unwrap_or(own).to_ascii_lowercase();
    let named = field(name, "model").unwrap_or(name).to_ascii_lowercase();
    named.replace("mmproj", "").trim_matches(['-', '.', '_']) == model
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quantization_is_told_from_longer_ones_and_from_projectors() {
        let all = [
            "Q8_0/m-Q8_0-00001-of-00002.gguf",
            "Q8_0/m-Q8_0-00002-of-00002.gguf",
            "README.md",
            "m-BF16.gguf",
            "m-IQ4_XS.gguf",
            "m-Q2_K.gguf",
            "m-Q2_K_L.gguf",
            "m-UD-Q4_K_XL.gguf",
            "m.q4_k_m.gguf",
            "mmproj-BF16.gguf",
            "mmproj-F16.gguf",
            "plain.gguf",
        ]
        .map(String::from);
        for (quant, file) in [
            ("Q8_0", Some(0)),
            ("bf16", Some(3)),
            ("Q2_K", Some(5)),
            ("Q4_K_XL", Some(7)),
            ("UD-Q4_K_XL", Some(7)),
            ("Q4_K_M", Some(8)),
            ("plain.gguf", Some(11)),
            ("F16", None),
            ("Q4_XS", None),
        ] {
            assert_eq!(of_quant(&all, quant), file.map(|at| &*all[at]), "{quant}");
        }
        assert_eq!(projector(&all), Some("mmproj-F16.gguf"));
        assert_eq!(part(&all[0], 2).as_ref(), Some(&all[1]));
        assert_eq!(quants(&all).len(), 8);
    }
}
