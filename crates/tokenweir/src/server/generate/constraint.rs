//! What a request demands of the output, and how its engine is held to that.

use tokenweir_api::{ApiError, Request};
use tokenweir_grammar::{ConstraintError, Steering, Subject};
use tokenweir_model::Sampling;

use crate::server::catalog::ServedPrompt;
use crate::server::http::Owner;

/// The lowest bias that every engine takes. No logit makes up for it.
const BANNED: f32 = -100.0;

/// Finds the means to enforce the request's constraint, and tells its decoder of a grammar.
pub(super) fn steer(
    owner: &Owner,
    request: &mut Request,
    prompt: &ServedPrompt<'_>,
) -> Result<Steering, ApiError> {
    let steering = prompt.format.grammars.steer_for(
        owner.id(),
        &request.constraint,
        &request.options,
        &prompt.text,
    );
    let steering = steering.map_err(|error| constraint_error(error, request))?;
    if let Steering::Grammar(_) = steering {
        let Sampling {
            min_tokens,
            ignore_eos,
            ..
        } = request.sampling(&Sampling::default(), 0);
        if min_tokens > 0 || ignore_eos {
            let problem = "cannot be set for constrained output, which ends where its grammar does";
            return Err(ApiError::invalid(problem).in_field(if ignore_eos {
                "ignore_eos"
            } else {
                "min_tokens"
            }));
        }
        request.options.constrained = true;
    }
    Ok(steering)
}

pub(super) fn apply(steering: &Steering, asked: &mut tokenweir_engine::Request) {
    match steering {
        Steering::Free => {}
        Steering::Ban(ids) => {
            asked
                .sampling
                .logit_bias
                .retain(|(id, _)| !ids.contains(id));
            asked
                .sampling
                .logit_bias
                .extend(ids.iter().map(|&id| (id, BANNED)));
        }
        Steering::Grammar(grammar) => asked.grammar = Some(grammar.clone()),
    }
}

fn constraint_error(error: ConstraintError, request: &Request) -> ApiError {
    let invalid = ApiError::invalid(error.to_string());
    match error.subject() {
        Some(Subject::Tool(_)) => invalid.in_field("tools"),
        // Each API has its own name for the answer's field.
        Some(_) => match request.shape_field {
            Some(field) => invalid.in_field(field),
            None => invalid,
        },
        None => invalid.in_field("tool_choice"),
    }
}
