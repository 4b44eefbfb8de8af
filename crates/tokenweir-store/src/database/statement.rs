//! A statement with its arguments, as data that can be queued and run again.

use sqlx::any::AnyArguments;
use sqlx::query::Query;
use sqlx::{Any, Executor};

use super::DatabaseRow;
use crate::{Error, Result};

/// A [`Statement`] from SQL and the values of its `$1`, `$2`, ….
macro_rules! sql {
    ($text:literal $(, $argument:expr)* $(,)?) => {
        $crate::database::Statement { text: $text, arguments: vec![$($argument.into()),*] }
    };
}
pub(crate) use sql;

#[derive(Clone)]
pub(crate) struct Statement {
    pub(crate) text: &'static str,
    pub(crate) arguments: Vec<Argument>,
}

#[derive(Clone)]
pub(crate) enum Argument {
    Text(Option<String>),
    Integer(i64),
    Blob(Vec<u8>),
}

impl Statement {
    /// Returns whether it changed any row.
    pub(crate) async fn run<'c>(
        &self,
        executor: impl Executor<'c, Database = Any>,
    ) -> Result<bool> {
        Ok(self
            .query()
            .execute(executor)
            .await
            .map_err(Error::database)?
            .rows_affected()
            > 0)
    }

    pub(crate) async fn rows<'c, R: DatabaseRow>(
        &self,
        executor: impl Executor<'c, Database = Any>,
    ) -> Result<Vec<R>> {
        self.query()
            .try_map(|row| R::from_row(&row))
            .fetch_all(executor)
            .await
            .map_err(Error::database)
    }

    fn query(&self) -> Query<'static, Any, AnyArguments> {
        self.arguments
            .iter()
            .fold(sqlx::query(self.text), |query, argument| match argument {
                Argument::Text(text) => query.bind(text.clone()),
                Argument::Integer(integer) => query.bind(*integer),
                Argument::Blob(blob) => query.bind(blob.clone()),
            })
    }
}

impl From<Option<&str>> for Argument {
    /// Text is only ever a name. PostgreSQL refuses one with a NUL, so that goes as NULL, which equals no name.
    fn from(text: Option<&str>) -> Self {
        Self::Text(text.filter(|text| !text.contains('\0')).map(String::from))
    }
}

impl From<&str> for Argument {
    fn from(text: &str) -> Self {
        Some(text).into()
    }
}

impl From<&String> for Argument {
    fn from(text: &String) -> Self {
        text.as_str().into()
    }
}

impl From<i64> for Argument {
    fn from(integer: i64) -> Self {
        Self::Integer(integer)
    }
}

impl From<Vec<u8>> for Argument {
    fn from(blob: Vec<u8>) -> Self {
        Self::Blob(blob)
    }
}
