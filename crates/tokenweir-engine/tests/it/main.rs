//! The pool against mocks for every protocol, and against a real `llama-server`.

mod access;
mod adapters;
mod bad_workers;
mod capabilities;
mod continuation;
#[cfg(target_os = "linux")] // Others have only one address of loopback.
mod dns;
mod failover;
mod fixture;
mod health;
mod images;
mod llama_server;
mod releases;
mod replicas;
mod requests;
mod routers;
mod streaming;
mod table;
mod workers;
