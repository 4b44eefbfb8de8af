//! Writing a response: its start, its events in batches, and its end.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use bytes::Bytes;
use futures_util::future::join_all;
use memchr::memmem;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::attachments::Attachments;
use crate::conversation::NewItems;
use crate::database::{Statement, sql};
use crate::packing::{Pieces, items_in, items_with_ids, list_of, output_of, owned_digest};
use crate::remove::Removal;
use crate::{Error, Result, SharedStore, Store, StoredConversation, lock};

/// A response that is about to be generated.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct NewResponse<'a> {
    /// Whose it is. Nobody else can see that it exists.
    pub owner: &'a str,
    /// Its id, which must be new.
    pub id: &'a str,
    /// Its first `Response` object.
    pub body: &'a [u8],
    /// The request's own input items.
    pub input: &'a [Value],
    /// The same as a JSON list, which takes the place of `input`.
    #[doc(hidden)]
    pub input_json: Option<&'a [u8]>,
    /// The response that it continues, whose [`conversation`](Store::conversation) the owner has read.
    pub previous: Option<&'a str>,
    /// Whether its events are kept, so that it can be [followed](Store::follow).
    pub keeps_events: bool,
    /// The conversation whose [`history`](StoredConversation::history) it continues. A chain from it starts with that.
    #[doc(hidden)]
    pub conversation: Option<&'a StoredConversation>,
    /// JSON lists of the items that it continues, where no stored response has them. They take the place of `previous`.
    #[doc(hidden)]
    pub unstored_history: &'a [Vec<u8>],
}

impl<'a> NewResponse<'a> {
    /// A response with no input, that continues no other and keeps no events.
    pub fn new(owner: &'a str, id: &'a str, body: &'a [u8]) -> Self {
        Self {
            owner,
            id,
            body,
            input: &[],
            input_json: None,
            previous: None,
            keeps_events: false,
            conversation: None,
            unstored_history: &[],
        }
    }
}

/// A response that this server is making. If it is dropped unfinished, the response soon reads as failed.
pub struct Recording {
    store: Store,
    active: Arc<ActiveResponse>,
    input_bytes: usize,
    token_ids: Vec<u8>,
}

pub(crate) struct ActiveResponse {
    owner: String,
    id: String,
    echoes: Pieces,
    /// Present if the events are kept.
    unsaved: Option<Mutex<EventBatch>>,
    pub(crate) cancel: CancellationToken,
}

/// Whole server-sent events, numbered from `first`.
#[derive(Clone, Default)]
struct EventBatch {
    first: i64,
    count: i64,
    frames: Vec<u8>,
}

/// The responses that this server is making, from before their first write until after their last.
#[derive(Default)]
pub(crate) struct ActiveResponses(Mutex<HashMap<String, Arc<ActiveResponse>>>);

impl ActiveResponses {
    pub(crate) fn lock(&self) -> MutexGuard<'_, HashMap<String, Arc<ActiveResponse>>> {
        lock(&self.0)
    }
}

impl Store {
    /// Stores a response as in progress. It is [`Error::NotFound`] if the one that it continues has just gone.
    pub async fn begin(&self, new: NewResponse<'_>) -> Result<Recording> {
        let input = match new.input_json {
            Some(input) => input.to_vec(),
            None => serde_json::to_vec(new.input).map_err(Error::json)?,
        };
        self.begin_with_input(new, input.into()).await
    }

    /// The same, with the input apart as a JSON list, whose images are then not copied.
    #[doc(hidden)]
    pub async fn begin_with_input(&self, new: NewResponse<'_>, input: Bytes) -> Result<Recording> {
        let NewResponse { owner, id, .. } = new;
        let echoes = Pieces::echoes_in(new.body)?;
        let mut statements = save_turn(&new, &input)?;
        statements.push(sql!(
            "INSERT INTO responses (id, owner, server, state, cancel_asked, keeps_events, body)
             VALUES ($1, $2, $3, 'running', 0, $4, $5)",
            id,
            owner,
            &self.shared.server,
            i64::from(new.keeps_events),
            echoes.pack(new.body),
        ));
        statements.extend(
            echoes
                .0
                .iter()
                .flat_map(|(mark, value)| save_echo(&new, *mark, value)),
        );

        let unsaved = new.keeps_events.then(Mutex::default);
        let active = Arc::new(ActiveResponse {
            owner: owner.into(),
            id: id.into(),
            echoes,
            unsaved,
            cancel: CancellationToken::new(),
        });
        self.shared
            .active_responses
            .lock()
            .insert(id.into(), active.clone());
        let recording = Recording {
            store: self.clone(),
            active,
            input_bytes: input.len(),
            token_ids: Vec::new(),
        };
        self.shared
            .database
            .write_new(owner, statements)
            .await?
            .then_some(recording)
            .ok_or(Error::NotFound)
    }
}

/// The first statement changes no row if the turn before it has gone.
fn save_turn(new: &NewResponse, input: &Bytes) -> Result<Vec<Statement>> {
    let mut unstored = Vec::new();
    for list in new.unstored_history {
        unstored.extend(items_in(list)?.into_iter().map(|(_, item)| item));
    }
    // They become a turn that has no response, like the link of a chain that was deleted.
    let earlier =
        (!unstored.is_empty()).then(|| (format!("{}/earlier", new.id), list_of(unstored).into()));

    let mut attachments = Attachments::of(new.owner);
    let mut statements = Vec::new();
    let mut previous = new.previous;
    if let Some((id, items)) = &earlier {
        statements.push(insert_turn(id, None, attachments.detach(id, items)));
        previous = Some(id);
    }
    let input = attachments.detach(new.id, input);
    statements.push(insert_turn(new.id, previous, input));
    statements.extend(attachments.into_statements());
    statements.extend(new.conversation.map(|conversation| {
        sql!(
            "INSERT INTO turn_conversations (turn, conversation, last_position) VALUES ($1, $2, $3)",
            new.id,
            conversation.id(),
            conversation.last_position,
        )
    }));
    Ok(statements)
}

fn insert_turn(id: &str, previous: Option<&str>, input: Vec<u8>) -> Statement {
    sql!(
        "INSERT INTO turns (id, previous, input, output) SELECT $1, $2, $3, $4
         WHERE $2 IS NULL OR EXISTS (SELECT 1 FROM turns WHERE id = $2)",
        id,
        previous,
        input,
        b"[]".to_vec(),
    )
}

fn save_echo(response: &NewResponse, mark: u8, value: &[u8]) -> [Statement; 2] {
    let digest = owned_digest(response.owner, value);
    let (id, mark) = (response.id, i64::from(mark));
    [
        sql!(
            "INSERT INTO echoes (digest, value) VALUES ($1, $2) ON CONFLICT DO NOTHING",
            &digest,
            value.to_vec()
        ),
        sql!(
            "INSERT INTO response_echoes (response, mark, digest) VALUES ($1, $2, $3)",
            id,
            mark,
            &digest
        ),
    ]
}

impl Recording {
    /// Adds whole server-sent events, if the response keeps them. They are numbered from 0, and saved in a moment.
    pub fn append(&self, frames: &[u8]) {
        if let Some(mut unsaved) = self.active.unsaved.as_ref().map(lock) {
            unsaved.count += memmem::find_iter(frames, b"\n\n").count() as i64;
            unsaved.frames.extend_from_slice(frames);
        }
    }

    /// Waits until a client, on any server, asks for the response to be cancelled.
    pub fn cancelled(&self) -> impl Future<Output = ()> + Send + use<> {
        self.active.cancel.clone().cancelled_owned()
    }

    /// Has the ending keep the token ids that this response adds to its chain, in any encoding.
    #[doc(hidden)]
    pub fn keep_token_ids(&mut self, encoded: Vec<u8>) {
        self.token_ids = encoded;
    }

    /// Makes the terminal `Response` object durable, with the one event that ends its stream.
    ///
    /// After an error it may be called again with another ending. If the first did get through, it stays, since
    /// somebody may have read it, and the call is [`Error::Abandoned`].
    pub async fn finish(&self, body: &[u8], terminal_event: &[u8]) -> Result<()> {
        self.write_ending(body, || self.ending(body, terminal_event))
            .await
    }

    /// The same, and in the same transaction adds its input, a JSON list, and its output to a conversation.
    #[doc(hidden)]
    pub async fn finish_in(
        &self,
        conversation: &StoredConversation,
        input: &[u8],
        body: &[u8],
        terminal_event: &[u8],
    ) -> Result<()> {
        let items = NewItems {
            batch: &self.active.id,
            lists: &[input, output_of(body)?.as_bytes()],
            token_ids: &self.token_ids,
        };
        let statements = || {
            let mut statements = self.ending(body, terminal_event)?;
            statements.extend(conversation.additions(&items)?);
            Ok(statements)
        };
        self.write_ending(body, statements).await?;
        self.store.shared.note_growth(input.len() + body.len());
        Ok(())
    }

    async fn write_ending(
        &self,
        body: &[u8],
        statements: impl Fn() -> Result<Vec<Statement>>,
    ) -> Result<()> {
        let shared = &self.store.shared;
        let (database, owner) = (&shared.database, &self.active.owner);
        let write = || async {
            database
                .write_ending(owner, statements()?, self.input_bytes)
                .await
        };
        if !shared.retry(write).await? {
            return Err(Error::Abandoned);
        }
        shared.note_growth(self.input_bytes + body.len() + self.token_ids.len());
        Ok(())
    }

    /// Removes a response that nobody was told of, as when its request was refused after all.
    #[doc(hidden)]
    pub async fn discard(self) -> Result<()> {
        let ActiveResponse { owner, id, .. } = &*self.active;
        let removal = Removal::Response(id.clone());
        self.store.shared.remove_one(owner, removal).await
    }

    fn ending(&self, body: &[u8], terminal_event: &[u8]) -> Result<Vec<Statement>> {
        let (active, id) = (&self.active, &self.active.id);
        let output = output_of(body)?;
        let mut statements = vec![
            sql!(
                "UPDATE responses SET state = 'ended', body = $2, expires_at = $3
                 WHERE id = $1 AND (state = 'running' OR state = 'ended' AND body = $2)",
                id,
                active.echoes.clone().with_output(output.into()).pack(body),
                self.store.shared.expiry(),
            ),
            sql!(
                "UPDATE turns SET output = $2, token_ids = $3 WHERE id = $1",
                id,
                Vec::from(output),
                self.token_ids.clone(),
            ),
        ];
        for (item, _) in items_with_ids(output.as_bytes())? {
            statements.push(sql!(
                "INSERT INTO items (id, response) VALUES ($1, $2) ON CONFLICT DO NOTHING",
                &item,
                id
            ));
        }
        if let Some(unsaved) = active.unsaved() {
            let terminal = EventBatch {
                first: unsaved.first + unsaved.count,
                count: 1,
                frames: terminal_event.into(),
            };
            statements.extend(
                [unsaved, terminal]
                    .iter()
                    .filter(|events| events.count > 0)
                    .map(|events| active.save(events)),
            );
        }
        Ok(statements)
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        self.store
            .shared
            .active_responses
            .lock()
            .remove(&self.active.id);
    }
}

impl ActiveResponse {
    fn unsaved(&self) -> Option<EventBatch> {
        self.unsaved.as_ref().map(|unsaved| lock(unsaved).clone())
    }

    fn save(&self, events: &EventBatch) -> Statement {
        sql!(
            "INSERT INTO events (response, first_number, last_number, frames)
             SELECT id, $2, $3, $4 FROM responses WHERE id = $1 AND state <> 'abandoned'
             ON CONFLICT (response, last_number)
             DO UPDATE SET first_number = excluded.first_number, frames = excluded.frames",
            &self.id,
            events.first,
            events.first + events.count - 1,
            self.echoes.pack(&events.frames),
        )
    }

    /// Events stay in memory until they are known to be saved, so an ending that overtakes them leaves no gap.
    async fn save_events(&self, shared: &SharedStore) -> Result<()> {
        let Some(saved) = self.unsaved().filter(|events| events.count > 0) else {
            return Ok(());
        };
        let save = vec![self.save(&saved)];
        shared.database.write(&self.owner, save).await?;
        shared.note_growth(saved.frames.len());
        if let Some(mut unsaved) = self.unsaved.as_ref().map(lock) {
            unsaved.first += saved.count;
            unsaved.count -= saved.count;
            unsaved.frames.drain(..saved.frames.len());
        }
        Ok(())
    }
}

impl SharedStore {
    /// Saves the events that have come since the last call.
    pub(crate) async fn save_events(&self) -> Result<()> {
        let active_responses: Vec<_> = self
            .active_responses
            .lock()
            .values()
            .filter(|active| active.unsaved.is_some())
            .cloned()
            .collect();
        join_all(
            active_responses
                .iter()
                .map(|active| active.save_events(self)),
        )
        .await
        .into_iter()
        .collect()
    }
}
