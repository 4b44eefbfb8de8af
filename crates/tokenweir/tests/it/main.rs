//! The `tokenweir` program as its users meet it: through its command line, and through HTTP.

mod access;
mod apis;
mod cli;
mod client;
mod compaction;
mod completions;
mod constraints;
mod deploy;
mod engines;
mod exact;
mod explain;
mod faults;
mod fields;
mod fleet;
#[path = "../../../tokenweir-model/tests/it/gguf_file.rs"]
mod gguf_file;
mod histories;
mod hub;
mod images;
mod limits;
mod model;
mod operations;
mod page;
#[cfg(feature = "embedded")]
mod real_model;
mod replicas;
mod rig;
mod rooms;
mod saved_cases;
mod spans;
mod starting;
mod stored;
mod surface;
mod thinking_budgets;
mod tls;
mod tool_loop;
mod websocket;
