//! Hugging Face's `response_template`, by which a checkpoint describes its own output, as a format.

mod regex;

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use tokenweir_core::spec::{CallSpec, FormatSpec, Patterns, ValueSyntax};

use super::evidence::Evidence;
use super::infer;

#[derive(Deserialize)]
struct ResponseTemplate {
    version: Option<u32>,
    fields: BTreeMap<String, ResponseField>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ResponseField {
    open: Patterns,
    open_pattern: Option<String>,
    close: Patterns,
    close_pattern: Option<String>,
    content: Option<String>,
    content_args: Value,
    transform: Value,
    transform_each: bool,
}

/// The format that it describes, or else what keeps it from being streamed.
pub(super) fn draft(template: &Value, evidence: &Evidence) -> Result<FormatSpec, String> {
    let template = ResponseTemplate::deserialize(template).map_err(|error| error.to_string())?;
    if let Some(version) = template.version.filter(|&version| version != 1) {
        return Err(format!("it is of version {version}"));
    }
    let mut draft = FormatSpec {
        name: "response_template".to_owned(),
        ..FormatSpec::default()
    };
    let mut ends = Vec::new();
    for (name, field) in &template.fields {
        let opens = spellings(&field.open, field.open_pattern.as_deref())?;
        let closes = spellings(&field.close, field.close_pattern.as_deref())?;
        // The end of the turn closes any field, and is no part of its markup.
        let own_closes = closes.iter().map(|close| {
            evidence
                .turns
                .ends()
                .iter()
                .fold(close.as_str(), |close, end| {
                    close.strip_suffix(end).unwrap_or(close)
                })
        });
        let own_closes: Patterns = own_closes.collect();
        let around = |hole: &str| -> Patterns {
            let closes = if own_closes.is_empty() {
                &[String::new()]
            } else {
                &own_closes[..]
            };
            opens
                .iter()
                .flat_map(|open| {
                    closes
                        .iter()
                        .map(move |close| format!("{open}{hole}{close}"))
                })
                .collect()
        };
        let is_text = matches!(field.content.as_deref(), None | Some("text"));
        match name.as_str() {
            "content" if is_text && opens.is_empty() => ends = closes,
            _ if opens.is_empty() => return Err(format!("nothing opens its field `{name}`")),
            "content" if is_text => draft.content = around("{text}"),
            "thinking" | "reasoning" | "reasoning_content" if is_text => {
                draft.reasoning = around("{text}")
            }
            "tool_calls" => draft.calls = vec![field.calls(around, evidence)?],
            _ => {
                return Err(format!(
                    "its field `{name}` is neither reasoning, text nor calls"
                ));
            }
        }
    }
    evidence.fit_turns(&mut draft);
    for end in ends.iter().map(|end| end.trim()) {
        if !draft.markup().any(|pattern| pattern.contains(end)) {
            draft.turn_tokens.retain(|token| token != end);
            draft.end_tokens.add(end);
        }
    }
    Ok(draft)
}

fn spellings(literals: &Patterns, regex: Option<&str>) -> Result<Vec<String>, String> {
    let all = regex.map_or(Ok(literals.to_vec()), regex::patterns)?;
    Ok(all
        .into_iter()
        .filter(|spelling| !spelling.trim().is_empty())
        .collect())
}

impl ResponseField {
    /// `around` puts a text between each of the field's openers and closers.
    fn calls(
        &self,
        around: impl Fn(&str) -> Patterns,
        evidence: &Evidence,
    ) -> Result<CallSpec, String> {
        let mut calls = self.arguments()?;
        let heads = around("{arguments}");
        if self.content.as_deref() == Some("python-call-list") {
            (calls.section, calls.call) = (around("[{calls}]"), "{name}{arguments}".into());
            calls.between = ", ".into();
        } else if heads.iter().all(|head| head.contains("{name}")) {
            for (wrapper, call) in heads
                .iter()
                .filter_map(|head| infer::wrapping(&evidence.markup, head))
            {
                infer::unless_bare(wrapper, "{call}")
                    .iter()
                    .for_each(|wrapper| calls.wrapper.add(wrapper));
                calls.call.add(with_inner_closer(call, evidence));
            }
        } else if self.content.as_deref() != Some("json") {
            return Err("its calls have no group `name`".to_owned());
        } else {
            let key = |member: &'static str| {
                let hole = self.transform["function"][member]
                    .as_str()
                    .and_then(|hole| hole.strip_prefix('{'));
                hole.and_then(|hole| hole.strip_suffix('}')?.rsplit('.').next())
                    .unwrap_or(member)
            };
            calls.call = format!(
                r#"{{"{}": "{{name}}", "{}": {{arguments}}}}"#,
                key("name"),
                key("arguments")
            )
            .into();
            if self.transform_each {
                (calls.section, calls.between) = (around("[{calls}]"), ", ".into());
            } else {
                calls.wrapper = around("{call}");
            }
        }
        Ok(calls)
    }

    /// The keys that say how arguments are written.
    fn arguments(&self) -> Result<CallSpec, String> {
        let (mut calls, options) = (CallSpec::default(), &self.content_args);
        match (
            self.content.as_deref().unwrap_or("text"),
            &options["string_delims"][0],
        ) {
            ("json", Value::Null) if options["unquoted_keys"] != true => {}
            ("json", quote) => {
                let [open, close] = [0, 1].map(|side| quote[side].as_str().unwrap_or("\""));
                (calls.syntax, calls.quote) = (
                    ValueSyntax::BareKeys,
                    format!("{open}{{text}}{close}").into(),
                );
            }
            ("python-call-list", _) => calls.syntax = ValueSyntax::Python,
            ("xml-inline", _) if options["merge_duplicates"] != true => {
                let tags = regex::patterns(options["tag_pattern"].as_str().unwrap_or_default())?;
                calls.argument = tags
                    .into_iter()
                    .map(|tag| tag.replace("{nine_char_id}", "{type}"))
                    .collect();
            }
            (parser, _) => {
                return Err(format!(
                    "its calls are `{parser}` of a kind that is read only once it is whole"
                ));
            }
        }
        Ok(calls)
    }
}

/// A search for tags skips the closer of a head such as `<function=…>`, so a response template need not name it.
fn with_inner_closer(call: String, evidence: &Evidence) -> String {
    let tag = call
        .strip_prefix('<')
        .and_then(|tag| tag.split(['=', ' ', '>']).next());
    let closer = tag
        .map(|tag| format!("</{tag}>"))
        .filter(|closer| evidence.mentions(closer));
    if call.ends_with("{arguments}") {
        call + &closer.unwrap_or_default()
    } else {
        call
    }
}
