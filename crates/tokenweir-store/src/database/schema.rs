//! The schema's version, and the way from each version to the next.

use sqlx::{AssertSqlSafe, Executor};

use super::{Database, sql};
use crate::{Error, Result};

/// The schema has version N once the first N have run.
const MIGRATIONS: [&str; 1] = [include_str!("../../migrations/1.sql")];

pub(super) async fn migrate(database: &Database) -> Result<()> {
    let mut transaction = database.exclusive().await?;
    sql!("CREATE TABLE IF NOT EXISTS schema_version (version BIGINT NOT NULL)")
        .run(&mut *transaction)
        .await?;
    let versions: Vec<(i64,)> = sql!("SELECT version FROM schema_version")
        .rows(&mut *transaction)
        .await?;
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
        let migration = MIGRATIONS[version as usize - 1].replace("BLOB", database.dialect.blob);
        transaction
            .execute(AssertSqlSafe(migration))
            .await
            .map_err(Error::database)?;
        sql!("INSERT INTO schema_version (version) VALUES ($1)", version)
            .run(&mut *transaction)
            .await?;
    }
    transaction.commit().await.map_err(Error::database)
}
