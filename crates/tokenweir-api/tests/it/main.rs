//! The APIs as a server drives them and as a client reads them.

mod client;
mod harness;
mod histories;
mod laws;
mod media;
mod memory;
mod open_responses;
mod readers;
mod recall;
mod refusals;
mod replies;
