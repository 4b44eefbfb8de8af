//! All that differs between SQLite and PostgreSQL in what is said to them.

pub(super) struct SqlDialect {
    pub(super) begin: &'static str,
    pub(super) begin_exclusive: &'static str,
    /// The same, for a removal that must need next to no disk space.
    pub(super) begin_exclusive_when_full: &'static str,
    pub(super) blob: &'static str,
    /// The bytes that are in use, which fall as soon as something is removed.
    pub(super) size: &'static str,
    pub(super) readers: u32,
    pub(super) writers: u32,
    /// How many of the writers serve the queue, and how many writes each may commit at once.
    pub(super) lanes: u32,
    pub(super) batch: u32,
}

/// It has one writer at a time, so writes that wait together share a commit.
pub(super) const SQLITE: SqlDialect = SqlDialect {
    begin: "PRAGMA secure_delete = ON; BEGIN IMMEDIATE",
    begin_exclusive: "PRAGMA secure_delete = ON; BEGIN IMMEDIATE",
    // Overwriting goes through the log, and so takes as much space as is removed.
    begin_exclusive_when_full: "PRAGMA secure_delete = FAST; BEGIN IMMEDIATE",
    blob: "BLOB",
    size: "SELECT (page_count - freelist_count) * page_size
           FROM pragma_page_count, pragma_freelist_count, pragma_page_size",
    readers: 4,
    writers: 1,
    lanes: 1,
    batch: 64,
};

/// The lock's key is "tokenwei" in ASCII.
const BEGIN_EXCLUSIVE_ON_POSTGRES: &str =
    "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '20s';
    SET LOCAL client_min_messages = warning; SELECT pg_advisory_xact_lock(8390042714203710825)";

/// Settings last for a transaction, since a pooler passes the session on to other programs.
pub(super) const POSTGRES: SqlDialect = SqlDialect {
    // A host that vanishes in the middle of a transaction must not keep its locks.
    begin: "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '20s'",
    begin_exclusive: BEGIN_EXCLUSIVE_ON_POSTGRES,
    begin_exclusive_when_full: BEGIN_EXCLUSIVE_ON_POSTGRES,
    blob: "BYTEA",
    // The tables' own sizes fall only when they are vacuumed.
    size: "SELECT CAST(coalesce(sum(size), 0) AS BIGINT) FROM (
               SELECT length(input) + length(output) + coalesce(length(token_ids), 0) AS size FROM turns
               UNION ALL SELECT length(body) FROM responses
               UNION ALL SELECT length(value) FROM echoes
               UNION ALL SELECT length(frames) FROM events
               UNION ALL SELECT length(metadata) FROM conversations
               UNION ALL SELECT length(item) + length(token_ids) FROM conversation_items
               UNION ALL SELECT length(value) FROM attachments
           ) AS sizes",
    readers: 6,
    // One more for removals, and one for the lease.
    writers: 10,
    lanes: 8,
    batch: 1,
};
