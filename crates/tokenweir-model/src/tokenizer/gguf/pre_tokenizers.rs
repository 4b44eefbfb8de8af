//! How a byte-level tokenizer cuts a text into words. A GGUF has only llama.cpp's name for that.

use crate::tokenizer::tiktoken;

pub(super) struct KnownPreTokenizer {
    names: &'static [&'static str],
    /// Each cuts up the words of the one before.
    pub(super) patterns: &'static [&'static str],
    /// A word that is a token has that id, even if the merges do not lead to it.
    pub(super) takes_whole_words: bool,
    /// Unless the header says otherwise.
    pub(super) adds_bos: bool,
}

impl KnownPreTokenizer {
    pub(super) fn named(name: &str) -> Option<&'static Self> {
        ALL.iter().find(|known| known.names.contains(&name))
    }

    const fn new(names: &'static [&'static str], patterns: &'static [&'static str]) -> Self {
        Self {
            names,
            patterns,
            takes_whole_words: false,
            adds_bos: false,
        }
    }

    const fn taking_whole_words(self) -> Self {
        Self {
            takes_whole_words: true,
            ..self
        }
    }

    const fn adding_bos(self) -> Self {
        Self {
            adds_bos: true,
            ..self
        }
    }
}

const GPT2: &str = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";
const LLAMA3: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}",
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const QWEN2: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}",
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const QWEN35: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}",
    r"| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const SEED: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}",
    r"| ?[^\s\p{L}\p{N}\r\n]+|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const O200K: &str = concat!(
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const TEKKEN: &str = concat!(
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+",
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*",
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const DEEPSEEK_V3: &str = concat!(
    r"[!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+",
    r"| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const HAN_AND_KANA: &str = "[\u{4e00}-\u{9fa5}\u{3040}-\u{30ff}]+";

/// `default` is not among them: the converter wrote it when it did not know the model's.
static ALL: &[KnownPreTokenizer] = &[
    KnownPreTokenizer::new(
        &[
            "gpt-2",
            "phi-2",
            "gigachat",
            "a.x-4.0",
            "mellum",
            "exaone4",
            "mpt",
            "olmo",
            "jais",
            "trillion",
            "granite-docling",
        ],
        &[GPT2],
    ),
    KnownPreTokenizer::new(
        &[
            "smollm",
            "starcoder",
            "refact",
            "command-r",
            "codeshell",
            "exaone",
            "minerva-7b",
            "mellum2",
        ],
        &[r"\p{N}", GPT2],
    ),
    KnownPreTokenizer::new(&["dbrx", "smaug-bpe", "chatglm-bpe"], &[LLAMA3]),
    KnownPreTokenizer::new(&["glm4"], &[LLAMA3]).taking_whole_words(),
    KnownPreTokenizer::new(
        &[
            "llama-bpe",
            "llama3",
            "llama-v3",
            "falcon3",
            "falcon-h1",
            "midm-2.0",
            "lfm2",
        ],
        &[LLAMA3],
    )
    .taking_whole_words()
    .adding_bos(),
    KnownPreTokenizer::new(
        &[
            "qwen2",
            "deepseek-r1-qwen",
            "kormo",
            "megrez",
            "stablelm2",
            "hunyuan",
            "solar-open",
            "grok-2",
            "bailingmoe",
            "bailingmoe2",
            "llada-moe",
        ],
        &[QWEN2],
    ),
    KnownPreTokenizer::new(&["qwen35"], &[QWEN35]),
    KnownPreTokenizer::new(&["laguna"], &[r"[^\n]+|\n+", QWEN2]),
    KnownPreTokenizer::new(&["seed-coder"], &[SEED]),
    KnownPreTokenizer::new(&["gpt-4o", "llama4", "kanana2", "minimax-m2"], &[O200K]),
    KnownPreTokenizer::new(
        &["tiny_aya", "cohere2moe"],
        &[r"\d{1,3}(?=(?:\d{3})*\b)", O200K],
    ),
    // Older builds of llama.cpp give `pixtral` the words of Llama 3, but its tekken.json has these.
    KnownPreTokenizer::new(&["tekken", "pixtral"], &[TEKKEN])
        .taking_whole_words()
        .adding_bos(),
    KnownPreTokenizer::new(
        &["deepseek-v3", "hunyuan-dense", "joyai-llm", "hy_v4"],
        &[r"\p{N}{1,3}", HAN_AND_KANA, DEEPSEEK_V3],
    ),
    KnownPreTokenizer::new(&["minicpm5"], &[r"\p{N}{1,3}", LLAMA3]).taking_whole_words(),
    KnownPreTokenizer::new(&["kimi-k2"], &[tiktoken::WORD]),
];
