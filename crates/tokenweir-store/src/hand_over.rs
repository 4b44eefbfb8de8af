//! Giving what one owner has to another.

use crate::database::sql;
use crate::{Result, Store};

/// So many rows change in one transaction, so that no other write waits long.
const BATCH_ROWS: i64 = 200;

/// For each table: the next batch of an owner's ids, and the change of that range.
const TABLES: [(&str, &str); 2] = [
    (
        "SELECT id FROM responses WHERE owner = $1 AND id > $2 ORDER BY id LIMIT $3",
        "UPDATE responses SET owner = $1 WHERE owner = $2 AND id >= $3 AND id <= $4",
    ),
    (
        "SELECT id FROM conversations WHERE owner = $1 AND id > $2 ORDER BY id LIMIT $3",
        "UPDATE conversations SET owner = $1 WHERE owner = $2 AND id >= $3 AND id <= $4",
    ),
];

impl Store {
    /// Gives all the responses and conversations of one owner to another. After an error, it can be called again.
    #[doc(hidden)]
    pub async fn hand_over(&self, from: &str, to: &str) -> Result<()> {
        let database = &self.shared.database;
        for (select, update) in TABLES {
            let mut done = String::new();
            loop {
                let next = sql!(select, from, &done, BATCH_ROWS);
                let ids: Vec<(String,)> = database.rows(from, next).await?;
                let (Some((first,)), Some((last,))) = (ids.first(), ids.last()) else {
                    break;
                };
                let change = sql!(update, to, from, first, last);
                database.write(from, vec![change]).await?;
                done.clone_from(last);
            }
        }
        Ok(())
    }
}
