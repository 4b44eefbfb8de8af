//! A database for one test. The program's tests use this file too.

use sqlx::postgres::PgConnectOptions;
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, Executor, Row, SqliteConnection};
use tempfile::TempDir;

/// Makes two tests of a function that takes a database. That on PostgreSQL runs only when it is asked for.
macro_rules! on_each_database {
    ($test:ident) => {
        mod $test {
            use super::Database;

            #[tokio::test]
            async fn sqlite() {
                super::$test(Database::sqlite()).await;
            }

            #[tokio::test]
            #[ignore = "needs PostgreSQL"]
            async fn postgres() {
                super::$test(Database::postgres().await).await;
            }
        }
    };
}
pub(crate) use on_each_database;

/// An empty database, which any number of servers may share.
pub(crate) struct Database {
    pub(crate) url: String,
    pub(crate) folder: TempDir,
}

impl Database {
    pub(crate) fn sqlite() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self {
            url: format!("sqlite://{}/store.db", folder.path().display()),
            folder,
        }
    }

    /// A new database on the server that `TOKENWEIR_TEST_POSTGRES` names.
    pub(crate) async fn postgres() -> Self {
        let server = std::env::var("TOKENWEIR_TEST_POSTGRES").expect("run it under .ci/postgres");
        let name = format!("test_{}", rand::random::<u64>());
        let mut database = Self {
            url: server.clone(),
            ..Self::sqlite()
        };
        database.execute(&format!("CREATE DATABASE {name}")).await;
        database.url = format!("{}/{name}", server.rsplit_once('/').unwrap().0);
        database
    }

    pub(crate) async fn connect_to_sqlite(&self) -> SqliteConnection {
        SqliteConnection::connect(&self.url).await.unwrap()
    }

    /// Runs a script, and gives the number that it selects, if any. It goes as plain text, which any pooler passes on.
    async fn run(&self, sql: &str) -> Option<i64> {
        let script = AssertSqlSafe(sql);
        if self.url.starts_with("sqlite") {
            let rows = self.connect_to_sqlite().await.fetch_all(script).await;
            return rows.unwrap().first().and_then(|row| row.try_get(0).ok());
        }
        let options: PgConnectOptions = self.url.parse().unwrap();
        let mut connection = options.extra_float_digits(None).connect().await.unwrap();
        let rows = connection.fetch_all(script).await;
        rows.unwrap().first().and_then(|row| row.try_get(0).ok())
    }

    pub(crate) async fn execute(&self, sql: &str) {
        self.run(sql).await;
    }

    pub(crate) async fn number(&self, sql: &str) -> i64 {
        self.run(sql).await.unwrap()
    }
}
