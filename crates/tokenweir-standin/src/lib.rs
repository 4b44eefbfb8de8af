//! Scripted mocks for vLLM, SGLang, TensorRT-LLM and llama.cpp, for tests and benchmarks.
//!
//! A mock listens on loopback, answers each request with a [`Script`], and writes it as its engine would, quirks
//! included. It shares no code with the clients in `tokenweir-engine`, so that a mistake in one shows in the other.
//!
//! ```
//! # use tokenweir_standin::{Config, Dialect, Script, StandIn};
//! # #[tokio::main] async fn main() {
//! # let vocabulary = std::sync::Arc::default();
//! let engine = StandIn::start(Config::new(Dialect::Vllm, vocabulary, 0), |_asked| Script::new([9906, 0])).await;
//! assert!(engine.address().starts_with("vllm=http://127.0.0.1:"));
//! # }
//! ```

mod images;
mod json;
mod llama_cpp;
mod play;
mod pooling;
mod script;
mod server;
mod sglang;
mod trtllm;
mod vllm;

pub use images::IMAGE_TOKENS;
pub use script::{Asked, Fault, Script, logprob, top_logprobs};
pub use server::{Config, Dialect, Exchange, Release, StandIn};
