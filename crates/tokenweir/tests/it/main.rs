//! The `tokenweir` program as its users meet it: through its command line, and through HTTP.

mod access;
mod apis;
mod cli;
mod client;
mod constraints;
mod engines;
mod faults;
mod limits;
mod model;
mod operations;
#[cfg(feature = "embedded")]
mod real_model;
mod rig;
mod stored;
mod tool_loop;
