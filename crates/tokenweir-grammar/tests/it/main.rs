//! Grammars as llguidance runs them, with the decoder reading what they let through.

mod budgets;
mod choices;
mod engines;
mod fits;
mod laws;
mod samples;
mod schemas;
mod texts;
mod toy;
