//! From an admitted request to its answer. It knows no route, no transport and no store.
//!
//! The [`Generator`] starts an [`Answer`], which is the one loop from an engine's tokens to an API's events. Each choice
//! has one generation, or several in a row where a thinking `budget` ends its reasoning.

mod answer;
mod budget;
mod constraint;
mod explanation;
mod generations;
mod generator;
mod interruption;
mod keeper;
mod plan;
mod sampled;
mod silence;

pub(crate) use self::answer::{Answer, AnswerEnd, AnswerUpdate};
pub(crate) use self::generations::engine_error;
pub(crate) use self::generator::{AnswerOptions, Generator};
