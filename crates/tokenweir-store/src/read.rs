//! Reading a response and its input.

use serde::de::DeserializeOwned;
use serde_json::Value;
use tokenweir_api::responses::unfinished;
use tokenweir_api::{ApiError, ErrorKind};

use crate::database::sql;
use crate::packing::Pieces;
use crate::{Error, Result, Store, now};

/// How a response stands.
#[derive(Clone, Copy)]
pub(crate) struct ResponseStanding {
    pub(crate) state: ResponseState,
    pub(crate) keeps_events: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ResponseState {
    Running,
    Ended,
    /// Its server went without ending it.
    Abandoned {
        cancel_asked: bool,
    },
}

impl Store {
    /// The `Response` object: the first while it is in progress, and then the terminal one, byte for byte.
    pub async fn get(&self, owner: &str, id: &str) -> Result<Vec<u8>> {
        let state = self.standing(owner, id).await?.state;
        // In this order, a removal between the two reads cannot leave a mark without its echo.
        let echoes = self.echoes(owner, id).await?;
        let query = sql!(
            "SELECT body, output FROM responses JOIN turns USING (id) WHERE id = $1",
            id
        );
        let (body, output) = self
            .shared
            .database
            .rows(owner, query)
            .await?
            .pop()
            .ok_or(Error::NotFound)?;
        let body = echoes.with_output(output).unpack(body);
        match state {
            ResponseState::Abandoned { cancel_asked } => {
                unfinished::ended_object(&body, &abandonment(cancel_asked)).map_err(Error::json)
            }
            _ => Ok(body),
        }
    }

    /// The input items of the response's own request.
    pub async fn input(&self, owner: &str, id: &str) -> Result<Vec<Value>> {
        parse_json(&self.input_json(owner, id).await?)
    }

    /// The same, as a JSON list.
    #[doc(hidden)]
    pub async fn input_json(&self, owner: &str, id: &str) -> Result<Vec<u8>> {
        self.standing(owner, id).await?;
        let query = sql!("SELECT input FROM turns WHERE id = $1", id);
        let (input,): (Vec<u8>,) = self
            .shared
            .database
            .rows(owner, query)
            .await?
            .pop()
            .ok_or(Error::NotFound)?;
        self.attach(owner, id, input).await
    }

    /// Every request for a response comes through here, so none reaches one that is another's or has expired.
    pub(crate) async fn standing(&self, owner: &str, id: &str) -> Result<ResponseStanding> {
        let query = sql!(
            "SELECT state, cancel_asked, keeps_events FROM responses
             WHERE id = $1 AND owner = $2 AND (expires_at IS NULL OR expires_at > $3)",
            id,
            owner,
            now(),
        );
        let row = self
            .shared
            .database
            .rows::<(String, i64, i64)>(owner, query)
            .await?
            .pop();
        let (state, cancel_asked, keeps_events) = row.ok_or(Error::NotFound)?;
        let state = match state.as_str() {
            "running" => ResponseState::Running,
            "ended" => ResponseState::Ended,
            _ => ResponseState::Abandoned {
                cancel_asked: cancel_asked != 0,
            },
        };
        Ok(ResponseStanding {
            state,
            keeps_events: keeps_events != 0,
        })
    }

    pub(crate) async fn echoes(&self, owner: &str, id: &str) -> Result<Pieces> {
        let query = sql!(
            "SELECT mark, value FROM response_echoes JOIN echoes USING (digest) WHERE response = $1",
            id
        );
        let echoes: Vec<(i64, Vec<u8>)> = self.shared.database.rows(owner, query).await?;
        Ok(Pieces(
            echoes
                .into_iter()
                .map(|(mark, value)| (mark as u8, value))
                .collect(),
        ))
    }
}

pub(crate) fn parse_json<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
    serde_json::from_slice(json).map_err(Error::json)
}

/// Why a response ends whose server went without ending it.
pub(crate) fn abandonment(cancel_asked: bool) -> ApiError {
    if cancel_asked {
        return ApiError::new(ErrorKind::Cancelled, "the response was cancelled");
    }
    let problem = "the server stopped, or lost its store, before the response ended";
    ApiError::new(ErrorKind::Internal, problem)
}
