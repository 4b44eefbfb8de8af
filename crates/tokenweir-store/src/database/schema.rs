//! The schema's version, and the way from each version to the next.

use super::{Database, sql};
use crate::{Error, Result};

/// The schema has version N once the first N have run.
const MIGRATIONS: [&str; 2] = [
    include_str!("../../migrations/1.sql"),
    include_str!("../../migrations/2.sql"),
];

pub(super) async fn migrate(database: &Database) -> Result<()> {
    let dialect = database.dialect;
    let mut transaction = database.writers.begin(dialect.begin_exclusive).await?;
    let create = sql!("CREATE TABLE IF NOT EXISTS schema_version (version BIGINT NOT NULL)");
    transaction.run(&create).await?;
    let query = sql!("SELECT version FROM schema_version");
    let versions: Vec<(i64,)> = transaction.rows(&query).await?;
    let found = versions
        .into_iter()
        .map(|(version,)| version)
        .max()
        .unwrap_or(0);
    let known = MIGRATIONS.len() as i64;
    if found > known {
        return Err(Error::NewerSchema { found, known });
    }
    for version in found.max(0) + 1..=known {
        let migration = MIGRATIONS[version as usize - 1].replace("BLOB", dialect.blob);
        transaction.run_script(migration).await?;
        let note = sql!("INSERT INTO schema_version (version) VALUES ($1)", version);
        transaction.run(&note).await?;
    }
    transaction.commit().await
}
