//! The crate's tests, in one binary.

mod agent_history;
mod checkpoints;
mod control_text;
mod detection;
mod fixtures;
mod gguf;
mod gguf_file;
mod history_laws;
mod images;
mod jinja;
mod mends;
mod native_files;
mod real_models;
mod requests;
mod shorthand;
mod templates;
mod tokenizers;
