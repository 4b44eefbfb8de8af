//! The pool against mocks for every protocol, and against a real `llama-server`.

mod access;
mod continuation;
mod failover;
mod fixture;
mod llama_server;
mod requests;
mod streaming;
mod table;
mod workers;
