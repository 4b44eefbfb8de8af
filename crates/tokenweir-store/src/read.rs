//! Reading a response, its input, its conversation and its items.

use std::collections::{HashMap, HashSet};

use serde_json::Value;
use tokenweir_api::responses::unfinished;
use tokenweir_api::{ApiError, ErrorKind};

use crate::database::sql;
use crate::packing::Pieces;
use crate::{Error, Result, Store, now};

/// The context does not bound a chain: some items never reach the prompt.
pub(crate) const MAX_CONVERSATION_BYTES: i64 = 256 << 20;

/// How a response stands.
#[derive(Clone, Copy)]
pub(crate) struct Standing {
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
        let echoes = self.echoes(id).await?;
        let query = sql!(
            "SELECT body, output FROM responses JOIN turns USING (id) WHERE id = $1",
            id
        );
        let (body, output) = self
            .shared
            .database
            .rows(query)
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
        self.standing(owner, id).await?;
        let query = sql!("SELECT input FROM turns WHERE id = $1", id);
        let (input,): (Vec<u8>,) = self
            .shared
            .database
            .rows(query)
            .await?
            .pop()
            .ok_or(Error::NotFound)?;
        parse_items(&input)
    }

    /// The input and output items of the chain that ends with this response, oldest first. Earlier links are in it
    /// even if they have expired or were deleted.
    pub async fn conversation(&self, owner: &str, id: &str) -> Result<Vec<Value>> {
        if self.standing(owner, id).await?.state == ResponseState::Running {
            return Err(Error::InProgress);
        }
        let query = sql!(
            "WITH RECURSIVE chain (id, depth) AS (
                 SELECT CAST($1 AS TEXT), 0
                 UNION ALL
                 SELECT previous, depth + 1 FROM chain JOIN turns USING (id) WHERE previous IS NOT NULL
             )
             SELECT input, output FROM chain JOIN turns USING (id)
             WHERE (SELECT sum(length(input) + length(output)) FROM chain JOIN turns USING (id)) <= $2
             ORDER BY depth DESC",
            id,
            MAX_CONVERSATION_BYTES,
        );
        let turns: Vec<(Vec<u8>, Vec<u8>)> = self.shared.database.rows(query).await?;
        if turns.is_empty() {
            return self.standing(owner, id).await.and(Err(Error::TooLong));
        }
        let mut items = Vec::new();
        for list in turns.iter().flat_map(|(input, output)| [input, output]) {
            items.append(&mut parse_items(list)?);
        }
        Ok(items)
    }

    /// Those of the owner's stored output items that have these ids.
    pub async fn items(&self, owner: &str, ids: &[&str]) -> Result<HashMap<String, Value>> {
        let wanted: HashSet<&str> = ids.iter().copied().collect();
        let mut found = HashMap::new();
        for &id in ids {
            if found.contains_key(id) {
                continue;
            }
            let query = sql!(
                "SELECT output FROM items JOIN responses ON responses.id = response JOIN turns ON turns.id = response
                 WHERE items.id = $1 AND owner = $2 AND expires_at > $3",
                id,
                owner,
                now(),
            );
            let Some((output,)) = self.shared.database.rows::<(Vec<u8>,)>(query).await?.pop()
            else {
                continue;
            };
            for item in parse_items(&output)? {
                if let Some(&id) = item["id"].as_str().and_then(|id| wanted.get(id)) {
                    found.insert(id.to_owned(), item);
                }
            }
        }
        Ok(found)
    }

    /// Every request for a response comes through here, so none reaches one that is another's or has expired.
    pub(crate) async fn standing(&self, owner: &str, id: &str) -> Result<Standing> {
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
            .rows::<(String, i64, i64)>(query)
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
        Ok(Standing {
            state,
            keeps_events: keeps_events != 0,
        })
    }

    pub(crate) async fn echoes(&self, id: &str) -> Result<Pieces> {
        let query = sql!(
            "SELECT mark, value FROM response_echoes JOIN echoes USING (digest) WHERE response = $1",
            id
        );
        let echoes: Vec<(i64, Vec<u8>)> = self.shared.database.rows(query).await?;
        Ok(Pieces(
            echoes
                .into_iter()
                .map(|(mark, value)| (mark as u8, value))
                .collect(),
        ))
    }
}

fn parse_items(list: &[u8]) -> Result<Vec<Value>> {
    serde_json::from_slice(list).map_err(Error::json)
}

/// Why a response ends whose server went without ending it.
pub(crate) fn abandonment(cancel_asked: bool) -> ApiError {
    if cancel_asked {
        return ApiError::new(ErrorKind::Cancelled, "the response was cancelled");
    }
    let problem = "the server stopped, or lost its store, before the response ended";
    ApiError::new(ErrorKind::Internal, problem)
}
