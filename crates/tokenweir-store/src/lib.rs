//! Stored responses for tokenweir, in SQLite or PostgreSQL.
