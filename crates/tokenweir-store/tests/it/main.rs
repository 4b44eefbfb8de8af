//! One suite for both databases. Run its ignored half with `.ci/postgres cargo test -- --ignored postgres`.

mod attachments;
mod chains;
mod conversations;
mod database;
mod faults;
mod following;
mod harness;
mod poolers;
mod responses;
mod schema;
mod space;
