//! The places where checkpoints keep their chat templates.

use serde_json::Value;

use crate::checkpoint::read_text;
use crate::{Checkpoint, LoadError};

/// The default template, and the one named `tool_use` if it is another.
pub(super) fn sources(checkpoint: &Checkpoint) -> Result<(String, Option<String>), LoadError> {
    let read = |name| checkpoint.file(name)?.map(|path| read_text(&path)).transpose();
    let mut found = (read("chat_template.jinja")?, read("additional_chat_templates/tool_use.jinja")?);
    for file in ["tokenizer_config.json", "chat_template.json"] {
        if found == (None, None) {
            let entry = &checkpoint.config(file)?["chat_template"];
            found = (entry.as_str().map(str::to_owned).or_else(|| named(entry, "default")), named(entry, "tool_use"));
        }
    }
    match found {
        (Some(main), for_tools) => Ok((main, for_tools)),
        (None, Some(only)) => Ok((only, None)),
        (None, None) => Err(LoadError::NoTemplate(checkpoint.name().to_owned())),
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
