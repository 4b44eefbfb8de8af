//! Reads a Completions request.

use serde_json::Value;

use super::Completions;
use crate::known::{ApiName, IgnoredFields};
use crate::read::{
    Demands, FromJson, expected, list, parse_body, read_choices, read_for_completions, read_request,
};
use crate::{Api, ApiError, Dialect, Input, Request, Result, Settings, limits};

const DEFAULT_MAX_TOKENS: u32 = 16;

impl Api for Completions {
    const DIALECT: Dialect = Dialect::OpenAi;

    fn read(body: &[u8], settings: &Settings) -> Result<(Request, Self)> {
        let mut body = parse_body(body)?;
        let mut demands = Demands {
            ignored_fields: IgnoredFields::screen(&body, ApiName::Completions)?,
            ..Demands::default()
        };
        demands.read_stop(&mut body)?;
        demands.read_response_format(&mut body)?;
        let suffix = body
            .take("suffix")?
            .filter(|suffix: &String| !suffix.is_empty());
        let mut inputs =
            body.need_with("prompt", |prompt| read_prompts(prompt, suffix.is_some()))?;
        let prompts = inputs.len();
        let suffix_bytes = prompts * suffix.as_ref().map_or(0, String::len);
        limits::SUFFIX_BYTES_IN_ALL
            .check(suffix_bytes)
            .map_err(|error| error.in_field("suffix"))?;
        let mut request = read_request(&mut body, settings, inputs.remove(0), demands)?;
        (request.further_inputs, request.suffix) = (inputs, suffix);
        request.max_tokens = body.take("max_tokens")?;
        request.add_special_tokens = body.take("add_special_tokens")?.unwrap_or(true);
        request.choices = read_choices(&mut body, &request.options.stop, prompts)?;
        request.overrides.logprobs = body.take("logprobs")?;
        read_for_completions(&mut body, &mut request)?;
        request.max_tokens.get_or_insert(DEFAULT_MAX_TOKENS);
        if body.flag("echo")? {
            add_echo(&mut request);
        }
        if body
            .take::<u32>("best_of")?
            .is_some_and(|best_of| best_of as usize > request.choices / prompts)
        {
            return Err(ApiError::invalid("more than `n` is not supported").in_field("best_of"));
        }
        check_suffix(&request)?;
        if !settings.full_completions {
            check_is_basic(&request)?;
        }
        let completions = Self::new(&mut body, &request)?;
        Ok((request, completions))
    }
}

/// One prompt or a batch of them. Before a suffix, a text may be empty.
fn read_prompts(prompt: Value, has_suffix: bool) -> Result<Vec<Input>> {
    let read_prompt = |prompt: Value| match prompt {
        Value::String(text) if !text.is_empty() || has_suffix => Ok(Input::Text(text)),
        Value::Array(ref ids) if !ids.is_empty() => Vec::from_json(prompt).map(Input::Ids),
        Value::String(_) | Value::Array(_) => Err(ApiError::invalid("the prompt is empty")),
        _ => Err(expected("a string or a list of token ids", &prompt)),
    };
    match prompt.as_array() {
        Some(batch) if batch.first().is_some_and(|first| !first.is_number()) => {
            limits::CHOICES.check(batch.len())?;
            list(prompt, read_prompt)
        }
        _ => read_prompt(prompt).map(|input| vec![input]),
    }
}

/// Evaluations find a token by its place among the logprobs, so with `echo` none may be left out.
fn add_echo(request: &mut Request) {
    (request.shown.echo, request.shown.all_logprobs) = (true, true);
    let overrides = &mut request.overrides;
    overrides.prompt_logprobs = overrides
        .prompt_logprobs
        .max(overrides.logprobs.map(|top| top.0));
}

fn check_suffix(request: &Request) -> Result<()> {
    let are_texts = request
        .inputs()
        .all(|input| matches!(input, Input::Text(_)));
    let is_fit = are_texts && !request.shown.echo && request.truncation.is_none();
    if request.suffix.is_none() || is_fit {
        return Ok(());
    }
    let problem = "it needs a text prompt, and no `echo` or `truncate_prompt_tokens`";
    Err(ApiError::invalid(problem).in_field("suffix"))
}

/// Refuses what needs [more of the caller](Settings::full_completions).
fn check_is_basic(request: &Request) -> Result<()> {
    let echoes_text =
        matches!(request.input, Input::Text(_)) && request.overrides.logprobs.is_none();
    let (field, problem) = if !request.further_inputs.is_empty() {
        ("prompt", "send one prompt in each request")
    } else if request.suffix.is_some() {
        ("suffix", "this field is not supported")
    } else if request.shown.echo && !(echoes_text && request.choices == 1) {
        (
            "echo",
            "it needs a text prompt, one choice and no `logprobs`",
        )
    } else {
        return Ok(());
    };
    Err(ApiError::invalid(problem).in_field(field))
}
