//! One model's settings, which are also flags of `tokenweir serve`.

use clap::builder::{BoolishValueParser, PossibleValuesParser, TypedValueParser};
use clap::value_parser;
use serde_json::{Map, Value};
use tokenweir_api::{ReasoningField, Settings};
use tokenweir_engine::PoolingTask;

use crate::server::http::{HistoryMode, NamePattern};

#[derive(Clone, clap::Args)]
pub(crate) struct ModelConfig {
    /// Encode control tokens that are spelled in a request as their ids, which lets its text forge turns and calls
    #[arg(long, env = "TOKENWEIR_TRUST_CONTROL_TEXT", value_parser = BoolishValueParser::new())]
    pub(crate) trust_control_text: bool,

    /// The model's name in the APIs, and then any aliases, in which `*` stands for any text [default: MODEL]
    #[arg(long, env = "TOKENWEIR_SERVED_MODEL_NAME", value_name = "NAME", num_args = 1.., value_delimiter = ',')]
    pub(crate) served_model_name: Vec<String>,

    /// A LoRA adapter that the workers have loaded, to be served as a model of that name. Repeat it for more
    #[arg(long, env = "TOKENWEIR_ADAPTER", value_name = "NAME", value_delimiter = ',', value_parser = parse_adapter)]
    pub(crate) adapter: Vec<String>,

    /// What the model does. One that embeds or reranks needs workers, and none of its files here
    #[arg(
        long,
        env = "TOKENWEIR_TASK",
        value_name = "TASK",
        default_value = "generate"
    )]
    task: Task,

    /// The most tokens in a prompt and its output together [default: the engine's; 8192 on the embedded engine]
    #[arg(long, env = "TOKENWEIR_CONTEXT_LENGTH", value_name = "TOKENS", value_parser = value_parser!(u32).range(1..))]
    pub(crate) context_length: Option<u32>,

    /// Variables for the chat template, as a JSON object. A request's own settings outrank them
    #[arg(long, env = "TOKENWEIR_DEFAULT_CHAT_TEMPLATE_KWARGS", value_name = "JSON", value_parser = parse_object)]
    pub(super) default_chat_template_kwargs: Option<Map<String, Value>>,

    /// The most tokens of reasoning in an answer, unless its request has a budget of its own [default: no limit]
    #[arg(long, env = "TOKENWEIR_THINKING_TOKEN_BUDGET", value_name = "TOKENS")]
    pub(super) thinking_token_budget: Option<u32>,

    /// Hold every tool call to the format's syntax and the tool's schema, unless its request says otherwise
    #[arg(long, env = "TOKENWEIR_ENFORCE_CALLS", value_parser = BoolishValueParser::new())]
    pub(super) enforce_calls: bool,

    /// How a conversation's earlier turns get into its prompt, unless the header `x-tokenweir-history` says otherwise
    #[arg(
        long,
        env = "TOKENWEIR_HISTORY",
        value_name = "MODE",
        default_value = "template"
    )]
    pub(super) history: HistoryMode,

    /// The name that reasoning goes out under in Chat Completions
    #[arg(
        long,
        env = "TOKENWEIR_REASONING_FIELD",
        value_name = "NAME",
        default_value = "reasoning_content"
    )]
    #[arg(value_parser = reasoning_field_parser())]
    pub(super) reasoning_field: ReasoningField,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Task {
    Generate,
    Embed,
    #[value(alias = "score")]
    Rerank,
}

impl ModelConfig {
    /// `None` for a model that generates.
    pub(crate) fn pooling_task(&self) -> Option<PoolingTask> {
        match self.task {
            Task::Generate => None,
            Task::Embed => Some(PoolingTask::Embed),
            Task::Rerank => Some(PoolingTask::Rerank),
        }
    }

    /// The same settings under an adapter's name.
    pub(super) fn for_adapter(&self, name: &str) -> Self {
        Self {
            served_model_name: vec![name.to_owned()],
            adapter: Vec::new(),
            ..self.clone()
        }
    }

    /// The first of its names that is no pattern.
    pub(crate) fn first_name(&self) -> Option<&str> {
        let mut names = self.served_model_name.iter().map(String::as_str);
        names.find(|name| NamePattern(name).is_plain())
    }

    pub(super) fn api_settings(&self, default_name: &str) -> Settings {
        let mut settings = Settings::new(self.first_name().unwrap_or(default_name));
        settings.reasoning_field = self.reasoning_field;
        settings.thinking_budget = self.thinking_token_budget;
        settings.enforce_calls = self.enforce_calls;
        settings.full_completions = true;
        settings
    }
}

fn parse_adapter(name: &str) -> Result<String, &'static str> {
    let is_plain = !name.is_empty() && NamePattern(name).is_plain();
    is_plain
        .then(|| name.to_owned())
        .ok_or("an adapter's name cannot be empty or have a `*`")
}

fn parse_object(text: &str) -> serde_json::Result<Map<String, Value>> {
    serde_json::from_str(text)
}

fn reasoning_field_parser() -> impl TypedValueParser<Value = ReasoningField> {
    PossibleValuesParser::new(["reasoning_content", "reasoning"]).map(|name| {
        if name == "reasoning" {
            ReasoningField::Reasoning
        } else {
            ReasoningField::ReasoningContent
        }
    })
}
