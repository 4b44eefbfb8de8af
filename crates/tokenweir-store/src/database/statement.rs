//! A statement with its arguments, as data that can be queued and run again.

use bytes::Bytes;

/// A [`Statement`] from SQL and the values of its `$1`, `$2`, ….
macro_rules! sql {
    ($text:expr $(, $argument:expr)* $(,)?) => {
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
    Blob(Bytes),
}

impl Statement {
    /// The size of the JSON that it writes.
    pub(super) fn blob_bytes(&self) -> u64 {
        let size = |argument: &Argument| match argument {
            Argument::Blob(blob) => blob.len() as u64,
            Argument::Text(_) | Argument::Integer(_) => 0,
        };
        self.arguments.iter().map(size).sum()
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
        Self::Blob(blob.into())
    }
}

impl From<Bytes> for Argument {
    fn from(blob: Bytes) -> Self {
        Self::Blob(blob)
    }
}
