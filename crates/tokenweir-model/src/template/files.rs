//! The places where checkpoints keep their chat templates.

use std::path::Path;

use serde_json::Value;

use crate::checkpoint::{read_config, read_small_text, read_text};
use crate::{Checkpoint, LoadError};

/// The default template, and the one named `tool_use` if it is another.
pub(super) type TemplateSources = (String, Option<String>);

pub(super) fn in_checkpoint(checkpoint: &Checkpoint) -> Result<TemplateSources, LoadError> {
    let read = |name| {
        checkpoint
            .file(name)?
            .map(|path| read_text(&path))
            .transpose()
    };
    let mut found = either(
        read("chat_template.jinja")?,
        read("additional_chat_templates/tool_use.jinja")?,
    );
    for file in ["tokenizer_config.json", "chat_template.json"] {
        if found.is_none() {
            found = in_config(&checkpoint.config(file)?);
        }
    }
    found.ok_or_else(|| LoadError::NoTemplate(checkpoint.name().to_owned()))
}

/// A JSON file is valid Jinja too, which would render as itself.
pub(super) fn in_file(path: &Path) -> Result<TemplateSources, LoadError> {
    if path
        .extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case("json"))
    {
        in_config(&read_config(path)?)
            .ok_or_else(|| LoadError::file(path, "it has no `chat_template`"))
    } else {
        Ok((read_small_text(path, "chat template")?, None))
    }
}

fn in_config(config: &Value) -> Option<TemplateSources> {
    let entry = &config["chat_template"];
    either(
        entry
            .as_str()
            .map(str::to_owned)
            .or_else(|| named(entry, "default")),
        named(entry, "tool_use"),
    )
}

fn either(main: Option<String>, for_tools: Option<String>) -> Option<TemplateSources> {
    match main {
        Some(main) => Some((main, for_tools)),
        None => Some((for_tools?, None)),
    }
}

/// One of several templates, which come as a list of `{name, template}` or as an object.
fn named(templates: &Value, name: &str) -> Option<String> {
    let template = match templates.as_array() {
        Some(list) => &list.iter().find(|entry| entry["name"] == name)?["template"],
        None => &templates[name],
    };
    template.as_str().map(str::to_owned)
}
