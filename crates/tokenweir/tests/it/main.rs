//! The `tokenweir` program as its users meet it: through its command line, and through HTTP.

mod access;
mod apis;
mod cli;
mod client;
mod compaction;
mod constraints;
mod engines;
mod explain;
mod faults;
mod histories;
mod images;
mod limits;
mod model;
mod operations;
mod page;
#[cfg(feature = "embedded")]
mod real_model;
mod rig;
mod rooms;
mod saved_cases;
mod stored;
mod surface;
mod thinking_budgets;
mod tool_loop;
mod websocket;
