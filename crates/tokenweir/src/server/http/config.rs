//! The flags for access and limits.

use std::time::Duration;

use clap::value_parser;

#[derive(clap::Args)]
#[command(next_help_heading = "Access")]
pub(crate) struct AccessConfig {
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
pub(crate) struct Limits {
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
    pub(crate) client_timeout: Duration,

    /// The silence after which a stream gets a keep-alive
    #[arg(
        long,
        env = "TOKENWEIR_KEEP_ALIVE",
        value_name = "SECONDS",
        default_value = "15"
    )]
    #[arg(value_parser = parse_seconds)]
    pub(crate) keep_alive: Duration,

    /// How long a WebSocket may stay open. A response that is under way then still ends
    #[arg(
        long,
        env = "TOKENWEIR_WEBSOCKET_LIFETIME",
        value_name = "SECONDS",
        default_value = "3600"
    )]
    #[arg(value_parser = parse_seconds)]
    pub(super) websocket_lifetime: Duration,

    /// How long new requests are still taken after SIGTERM, while /health fails and load balancers turn away
    #[arg(
        long,
        env = "TOKENWEIR_SHUTDOWN_DELAY",
        value_name = "SECONDS",
        default_value = "0"
    )]
    #[arg(value_parser = parse_delay)]
    pub(super) shutdown_delay: Duration,

    /// How long open requests may run on after SIGTERM and --shutdown-delay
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

fn parse_delay(text: &str) -> Result<Duration, &'static str> {
    if text.parse::<f64>() == Ok(0.0) {
        Ok(Duration::ZERO)
    } else {
        parse_seconds(text)
    }
}

pub(super) fn parse_key(text: &str) -> Result<String, &'static str> {
    Some(text.trim())
        .filter(|key| !key.is_empty())
        .map(str::to_owned)
        .ok_or("a key cannot be empty")
}
