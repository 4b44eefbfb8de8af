//! What a request demands of the output.

use tokenweir_api::{ApiError, Constraint, ResponseFormat, ToolChoice};

/// Refuses the demands that only a grammar could meet.
pub(super) fn check(constraint: &Constraint) -> Result<(), ApiError> {
    if !matches!(constraint.tool_choice, ToolChoice::Auto | ToolChoice::None) {
        return Err(ApiError::invalid("a forced tool choice cannot be enforced; use `auto`").in_field("tool_choice"));
    }
    if matches!(constraint.response_format, ResponseFormat::JsonSchema(_)) {
        return Err(
            ApiError::invalid("a JSON schema cannot be enforced; use `json_object`").in_field("response_format")
        );
    }
    Ok(())
}
