//! The `reasoning` object, which SGLang and OpenRouter add to Chat Completions.

use serde_json::Value;
use tokenweir_types::Effort;

use crate::Result;
use crate::read::{Fields, FromJson};

#[derive(Default)]
pub(super) struct ReasoningObject {
    pub(super) enabled: Option<bool>,
    pub(super) effort: Option<Effort>,
    pub(super) budget: Option<u32>,
    pub(super) is_hidden: bool,
}

impl ReasoningObject {
    pub(super) fn read(body: &mut Fields) -> Result<Self> {
        Ok(body.take("reasoning")?.unwrap_or_default())
    }
}

impl FromJson for ReasoningObject {
    fn from_json(value: Value) -> Result<Self> {
        if let Value::Bool(enabled) = value {
            let enabled = Some(enabled);
            return Ok(Self {
                enabled,
                ..Self::default()
            });
        }
        let mut fields = Fields::from_json(value)?;
        Ok(Self {
            enabled: fields.take("enabled")?.or(fields.take("enable")?),
            effort: fields.take("effort")?.or(fields.take("reasoning_effort")?),
            budget: fields.limit("max_tokens")?,
            is_hidden: fields.flag("exclude")?,
        })
    }
}
