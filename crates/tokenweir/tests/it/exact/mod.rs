//! Exact history, why a prefix broke, and recorded turns.

mod agent;
mod faithful;
mod law;
mod prefixes;
mod real_engines;
mod recognising;
mod recording;
mod stored;
mod templates;
