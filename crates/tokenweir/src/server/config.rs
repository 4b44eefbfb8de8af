//! The server's settings, which are also flags of `tokenweir serve`.

use std::time::Duration;

use clap::builder::{BoolishValueParser, PossibleValuesParser, TypedValueParser};
use clap::value_parser;
use serde_json::{Map, Value};
use tokenweir_api::ReasoningField;

#[derive(clap::Args)]
pub(crate) struct Config {
    /// The model's name in the APIs, and then any aliases [default: MODEL]
    #[arg(long, env = "TOKENWEIR_SERVED_MODEL_NAME", value_name = "NAME", num_args = 1.., value_delimiter = ',')]
    pub(crate) served_model_name: Vec<String>,

    /// The most tokens in a prompt and its output together [default: the engine's; 8192 on the embedded engine]
    #[arg(long, env = "TOKENWEIR_CONTEXT_LENGTH", value_name = "TOKENS", value_parser = value_parser!(u32).range(1..))]
    pub(crate) context_length: Option<u32>,

    /// Variables for the chat template, as a JSON object. A request's own settings outrank them
    #[arg(long, env = "TOKENWEIR_DEFAULT_CHAT_TEMPLATE_KWARGS", value_name = "JSON", value_parser = parse_object)]
    pub(super) default_chat_template_kwargs: Option<Map<String, Value>>,

    /// The name that reasoning goes out under in Chat Completions
    #[arg(
        long,
        env = "TOKENWEIR_REASONING_FIELD",
        value_name = "NAME",
        default_value = "reasoning_content"
    )]
    #[arg(value_parser = reasoning_field_parser())]
    pub(super) reasoning_field: ReasoningField,

    /// Write prompts and outputs to the log
    #[arg(long, env = "TOKENWEIR_LOG_CONTENT", value_parser = BoolishValueParser::new(), help_heading = "Logs")]
    pub(super) log_content: bool,

    #[command(flatten)]
    pub(super) access: AccessConfig,

    #[command(flatten)]
    pub(super) limits: Limits,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Access")]
pub(super) struct AccessConfig {
    /// A key that clients must send, as a bearer token or in `x-api-key`. Repeat it for more
    #[arg(
        long,
        env = "TOKENWEIR_API_KEY",
        value_name = "KEY",
        value_delimiter = ',',
        hide_env_values = true
    )]
    #[arg(value_parser = parse_key)]
    pub(super) api_key: Vec<String>,

    /// Let the web pages of this origin, such as https://chat.example.com, call the server; `*` lets all
    #[arg(
        long,
        env = "TOKENWEIR_ALLOW_ORIGIN",
        value_name = "ORIGIN",
        value_delimiter = ','
    )]
    pub(super) allow_origin: Vec<String>,

    /// A name besides localhost that a server on loopback without a key answers to, as behind a proxy
    #[arg(
        long,
        env = "TOKENWEIR_ALLOW_HOST",
        value_name = "NAME",
        value_delimiter = ','
    )]
    pub(super) allow_host: Vec<String>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Limits")]
pub(super) struct Limits {
    /// The largest request body
    #[arg(long, env = "TOKENWEIR_MAX_BODY_BYTES", value_name = "BYTES", default_value_t = 32 << 20)]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    pub(super) max_body_bytes: u32,

    /// The most requests that are open at once
    #[arg(
        long,
        env = "TOKENWEIR_MAX_OPEN_REQUESTS",
        value_name = "COUNT",
        default_value_t = 10_000
    )]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    pub(super) max_open_requests: u32,

    /// How long a client may take to send a request's head or its body, stay idle, or read nothing
    #[arg(
        long,
        env = "TOKENWEIR_CLIENT_TIMEOUT",
        value_name = "SECONDS",
        default_value = "60"
    )]
    #[arg(value_parser = parse_seconds)]
    pub(super) client_timeout: Duration,

    /// The silence after which a stream gets a keep-alive
    #[arg(
        long,
        env = "TOKENWEIR_KEEP_ALIVE",
        value_name = "SECONDS",
        default_value = "15"
    )]
    #[arg(value_parser = parse_seconds)]
    pub(super) keep_alive: Duration,

    /// How long open requests may run on after SIGTERM
    #[arg(
        long,
        env = "TOKENWEIR_SHUTDOWN_TIMEOUT",
        value_name = "SECONDS",
        default_value = "25"
    )]
    #[arg(value_parser = parse_seconds)]
    pub(super) shutdown_timeout: Duration,
}

/// Reads a flag that is a number of seconds.
pub(crate) fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text
        .parse()
        .ok()
        .filter(|seconds| (0.001..=1e9).contains(seconds));
    seconds
        .map(Duration::from_secs_f64)
        .ok_or("expected a number of seconds, from 0.001 to 1000000000")
}

fn parse_key(text: &str) -> Result<String, &'static str> {
    Some(text.trim())
        .filter(|key| !key.is_empty())
        .map(str::to_owned)
        .ok_or("a key cannot be empty")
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
