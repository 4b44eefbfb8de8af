//! A vision checkpoint can have two chat templates. The processor's shows images, and the tokenizer's may not.

use super::files::{self, TemplateSources};
use crate::{Checkpoint, LoadError};

/// The processor's template, and the tokenizer's for requests with tools if it alone knows them.
pub(super) fn in_checkpoint(checkpoint: &Checkpoint) -> Result<TemplateSources, LoadError> {
    let of_tokenizer = files::in_checkpoint(checkpoint);
    let Some(main) = of_processor(checkpoint)? else {
        return of_tokenizer;
    };
    let knows_tools = |source: &String| source.contains("tools");
    let for_tools = match of_tokenizer {
        Ok((default, for_tools)) => Some(for_tools.unwrap_or(default)),
        Err(LoadError::NoTemplate(_)) => None,
        Err(error) => return Err(error),
    };
    let for_tools = for_tools.filter(|source| knows_tools(source) && !knows_tools(&main));
    Ok((main, for_tools))
}

/// In transformers' order. Its third place, `chat_template.jinja`, is the tokenizer's first.
fn of_processor(checkpoint: &Checkpoint) -> Result<Option<String>, LoadError> {
    for file in ["processor_config.json", "chat_template.json"] {
        if let Some(source) = checkpoint.config(file)?["chat_template"].as_str() {
            return Ok(Some(source.to_owned()));
        }
    }
    Ok(None)
}
