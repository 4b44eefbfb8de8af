//! The crate's tests, in one binary.

mod agent_history;
mod checkpoints;
mod control_text;
mod detection;
mod fixtures;
mod history_laws;
mod images;
mod jinja;
mod mends;
mod real_models;
mod requests;
mod shorthand;
mod templates;
mod tokenizers;
