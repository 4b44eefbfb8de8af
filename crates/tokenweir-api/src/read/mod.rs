//! What the readers of all the APIs share.

mod body;
mod content;
mod extensions;
mod fields;
mod output;
mod parts;
mod recall;
mod sampling;
mod structured;
mod surrogates;
mod toolbox;
mod tools;

pub(crate) use body::{count_values, parse_body};
pub(crate) use content::{
    PiecewiseTurn, add_content, add_part, each_part, read_arguments, read_role, read_text,
    read_tool_result,
};
pub(crate) use extensions::read_for_completions;
pub(crate) use fields::{Fields, FromJson, expected, list, not_one_of};
pub(crate) use output::{
    Demands, read_allowed_tools, read_choices, read_response_format, read_stop, required_call,
};
pub(crate) use parts::{
    is_encoded, note_unknown, omitted, part_text, push_image, push_part, readable, readable_fields,
};
pub(crate) use recall::Recall;
pub use recall::{KnownPart, PartKind, PartMemory};
pub(crate) use sampling::{SamplingOverrides, TopLogprobs};
pub(crate) use structured::shape_fields;
pub use surrogates::replace_lone_surrogates;
pub(crate) use toolbox::{DeclaredTools, Toolbox};
pub(crate) use tools::{Function, Schema};

use crate::reply::Shown;
use crate::{Input, Request, Result, Settings};

/// Makes a request of what an API's own fields gave, and of the fields that are spelled alike in every API.
pub(crate) fn read_request(
    body: &mut Fields,
    settings: &Settings,
    input: Input,
    mut demands: Demands,
) -> Result<Request> {
    if let Input::Conversation(conversation) = &input {
        body::check_arguments(&conversation.messages)?;
    }
    let overrides = SamplingOverrides::read(body)?;
    let is_conversation = matches!(input, Input::Conversation(_));
    let default_budget = settings.thinking_budget.filter(|_| is_conversation);
    let thinking_budget = demands.read_thinking_budget(body)?.or(default_budget);
    let shape_field = structured::read_shape(body, &mut demands.response_format)?;
    let ignored_fields = demands.take_ignored_fields()?;
    let (mut options, mut constraint) = demands.settle();
    // The server's default must not get a request refused.
    let enforces_by_default = settings.enforce_calls && !overrides.holds_end_back();
    constraint.enforce_calls = body.take("enforce_calls")?.unwrap_or(enforces_by_default);
    options.ignore_end = overrides.ignore_eos;
    options.continues_answer =
        matches!(&input, Input::Conversation(conversation) if conversation.continue_last);
    let mut request = Request {
        model: body
            .take("model")?
            .unwrap_or_else(|| settings.model.clone()),
        input,
        further_inputs: Vec::new(),
        suffix: None,
        truncation: None,
        stored_ids: Vec::new(),
        add_special_tokens: false,
        shape_field,
        options,
        constraint,
        max_tokens: None,
        thinking_budget,
        choices: 1,
        stream: body.flag("stream")?,
        priority: 0,
        cache_salt: None,
        ignored_fields,
        overrides,
        shown: Shown::default(),
    };
    extensions::read_common(body, &mut request)?;
    Ok(request)
}
