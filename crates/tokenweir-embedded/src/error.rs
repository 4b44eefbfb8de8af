//! Why the engine did not start.

/// Why the embedded engine could not load a model.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LoadError {
    /// The model needs something that only a full engine has.
    #[error(
        "the embedded engine runs dense Granite, Llama, Qwen2 and Qwen3 models, and does not support {0}; \
         run this model on vLLM, SGLang, TensorRT-LLM or llama.cpp, and use --engine"
    )]
    Unsupported(String),
    /// The context length asked for is 0, or more than the model has.
    #[error("the context length must be from 1 to {most} for this model, not {asked}")]
    #[non_exhaustive]
    ContextLength {
        /// The length asked for.
        asked: u32,
        /// The model's own.
        most: u32,
    },
    /// A file could not be fetched or read.
    #[error(transparent)]
    Checkpoint(#[from] tokenweir_model::LoadError),
    /// `config.json` is missing, or makes no sense.
    #[error("cannot use the model's config.json: {0}")]
    Config(String),
    /// The weights are damaged, or do not match `config.json`.
    #[error("cannot load the model's weights: {0}")]
    Weights(String),
    /// The system gave no threads.
    #[error("cannot start the engine's threads: {0}")]
    Threads(String),
}

impl LoadError {
    pub(crate) fn config(cause: impl ToString) -> Self {
        Self::Config(cause.to_string())
    }

    pub(crate) fn threads(cause: impl ToString) -> Self {
        Self::Threads(cause.to_string())
    }
}
