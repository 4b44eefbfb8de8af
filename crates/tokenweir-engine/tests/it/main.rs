//! The pool against mocks for every protocol, and against a real `llama-server`.

mod access;
mod bad_workers;
mod capabilities;
mod continuation;
mod failover;
mod fixture;
mod health;
mod images;
mod llama_server;
mod releases;
mod requests;
mod streaming;
mod table;
mod workers;
