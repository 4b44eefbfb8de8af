//! Grammars that force tool calls and JSON answers in a model's own syntax. It does no I/O.
//!
//! [`Grammars`] derives them from the patterns of the model's format, so the decoder that reads a free call also reads
//! a forced one. A [`Grammar`] is written out for llguidance, xgrammar or llama.cpp.
//!
//! ```
//! use serde_json::json;
//! use tokenweir_core::{Format, Lexicon, Options, Tool};
//! use tokenweir_grammar::{Constraint, Grammars, Steering, ToolChoice};
//!
//! let grammars = Grammars::new(Lexicon::from(Format::named("hermes").unwrap()));
//! let mut options = Options::default();
//! options.tools = [Tool::new("get_time", json!({"properties": {"zone": {"type": "string"}}}))].into();
//! let mut constraint = Constraint::default();
//! assert!(matches!(grammars.steer(&constraint, &options, "")?, Steering::Free));
//!
//! constraint.tool_choice = ToolChoice::Required;
//! let Steering::Grammar(grammar) = grammars.steer(&constraint, &options, "")? else { unreachable!() };
//! assert!(grammar.gbnf().contains("<tool_call>"));
//! # Ok::<(), tokenweir_grammar::ConstraintError>(())
//! ```

#![forbid(unsafe_code)]

mod build;
mod constraint;
mod demand;
mod grammar;
mod grammars;
mod limits;
mod markers;
mod onset;
mod rules;
mod schema;
mod text;
mod write;

pub use constraint::{Constraint, ConstraintError, ResponseFormat, Subject, ToolChoice};
pub use grammar::Grammar;
#[doc(hidden)]
pub use grammars::GrammarCache;
pub use grammars::{Grammars, Steering};
