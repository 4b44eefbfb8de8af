//! The crate's tests, in one binary.

mod agent_history;
mod checkpoints;
mod control_text;
mod fixtures;
mod jinja;
mod references;
mod requests;
mod templates;
mod tokenizers;
