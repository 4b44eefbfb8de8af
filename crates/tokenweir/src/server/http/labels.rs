//! What a request's headers say of its place in a conversation.

use axum::http::HeaderMap;
use clap::ValueEnum;
use tokenweir_api::ApiError;

const HISTORY_HEADER: &str = "x-tokenweir-history";
const ROLLOUT_HEADER: &str = "x-tokenweir-rollout";
const MAX_ROLLOUT_BYTES: usize = 256;

/// How a conversation's earlier turns get into its prompt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum HistoryMode {
    /// The chat template renders them all again
    Template,
    /// As `exact` until the user's next message, and then as `template`
    ToolLoop,
    /// They keep the ids that the model saw and generated
    Exact,
}

impl HistoryMode {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Template => "template",
            Self::ToolLoop => "tool-loop",
            Self::Exact => "exact",
        }
    }
}

/// The id that a reply's headers and the log give a request. The gate puts it in the request's extensions.
#[derive(Clone)]
pub(crate) struct RequestId(pub(crate) String);

pub(crate) struct RequestLabels {
    pub(crate) id: RequestId,
    /// It outranks the model's own.
    pub(crate) history: Option<HistoryMode>,
    /// The client's name for the rollout that the request is part of.
    pub(crate) rollout: Option<String>,
}

impl RequestLabels {
    pub(super) fn read(id: RequestId, headers: &HeaderMap) -> Result<Self, ApiError> {
        let history = headers.get(HISTORY_HEADER).map(|value| {
            let mode = HistoryMode::from_str(value.to_str().unwrap_or_default(), true);
            mode.map_err(|_| invalid(HISTORY_HEADER, "template, tool-loop or exact"))
        });
        let rollout = headers.get(ROLLOUT_HEADER).map(|value| {
            let tag = str::from_utf8(value.as_bytes()).ok();
            let tag = tag.filter(|tag| tag.len() <= MAX_ROLLOUT_BYTES);
            let expected = || format!("at most {MAX_ROLLOUT_BYTES} bytes of UTF-8");
            tag.ok_or_else(|| invalid(ROLLOUT_HEADER, &expected()))
        });
        Ok(Self {
            id,
            history: history.transpose()?,
            rollout: rollout.transpose()?.map(str::to_owned),
        })
    }
}

fn invalid(header: &str, expected: &str) -> ApiError {
    ApiError::invalid(format!("the header `{header}` must be {expected}"))
}
