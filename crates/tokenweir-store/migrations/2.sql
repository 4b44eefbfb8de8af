-- Conversations, attachments and token ids. No row of version 1 changes, so this takes no time on a large store.

-- The ids that the turn's prompt and output added, in the server's own encoding. NULL or empty if it kept none.
ALTER TABLE turns ADD COLUMN token_ids BLOB;

CREATE TABLE conversations (
    id            TEXT NOT NULL PRIMARY KEY,
    owner         TEXT NOT NULL,
    created_at    BIGINT NOT NULL,
    expires_at    BIGINT NOT NULL, -- each change moves it
    last_position BIGINT NOT NULL, -- positions count from 1, and may have gaps
    metadata      BLOB NOT NULL
);
CREATE INDEX conversations_by_expiry ON conversations (expires_at);

CREATE TABLE conversation_items (
    id           TEXT NOT NULL PRIMARY KEY, -- the store's own, since clients choose an item's id and may repeat one
    conversation TEXT NOT NULL REFERENCES conversations (id) ON DELETE CASCADE,
    ordinal      BIGINT NOT NULL,           -- its position
    id_digest    TEXT NOT NULL,             -- of the item's id
    item         BLOB NOT NULL,
    token_ids    BLOB NOT NULL              -- as in turns, with the last item that a response added
);
CREATE UNIQUE INDEX conversation_items_in_order ON conversation_items (conversation, ordinal);
CREATE INDEX conversation_items_by_id ON conversation_items (conversation, id_digest, ordinal);

-- The part of a conversation that a turn's prompt began with.
CREATE TABLE turn_conversations (
    turn          TEXT NOT NULL PRIMARY KEY REFERENCES turns (id) ON DELETE CASCADE,
    conversation  TEXT NOT NULL, -- it may be gone
    last_position BIGINT NOT NULL
);

-- The Base64 data of images and files, kept once for each owner. In a turn's input and in a conversation's item, the
-- byte 0x02 and a digest stand for it.
CREATE TABLE attachments (
    digest TEXT NOT NULL PRIMARY KEY,
    value  BLOB NOT NULL
);
CREATE VIEW attachment_holders AS SELECT id FROM turns UNION ALL SELECT id FROM conversation_items;
CREATE TABLE attachment_uses (
    holder TEXT NOT NULL,
    digest TEXT NOT NULL REFERENCES attachments (digest),
    bytes  BIGINT NOT NULL, -- what it adds to the holder's JSON, which may have it several times
    PRIMARY KEY (holder, digest)
);
CREATE INDEX attachment_uses_by_digest ON attachment_uses (digest);
