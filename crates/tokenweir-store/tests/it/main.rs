//! One suite for both databases. It also runs on PostgreSQL if `TOKENWEIR_TEST_POSTGRES` has the URL of one.

mod chains;
mod faults;
mod following;
mod harness;
mod responses;
mod schema;
