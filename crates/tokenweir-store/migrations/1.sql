-- A released migration is never edited: add the next one.
--
-- This runs on SQLite and, with BYTEA for BLOB, on PostgreSQL. Whatever a client or a model wrote is in a BLOB, as JSON,
-- so that no database's idea of text can change it. Times are Unix milliseconds.

-- What a response adds to its conversation. A turn lives as long as its response or a later turn does.
CREATE TABLE turns (
    id       TEXT NOT NULL PRIMARY KEY,
    previous TEXT REFERENCES turns (id),
    input    BLOB NOT NULL, -- a list of items
    output   BLOB NOT NULL  -- a list of items
);
CREATE INDEX turns_by_previous ON turns (previous) WHERE previous IS NOT NULL;

CREATE TABLE responses (
    id           TEXT NOT NULL PRIMARY KEY REFERENCES turns (id),
    owner        TEXT NOT NULL,
    server       TEXT NOT NULL,   -- the process that makes or made it
    state        TEXT NOT NULL,   -- running, ended, or abandoned by its server
    cancel_asked BIGINT NOT NULL, -- 0 or 1
    keeps_events BIGINT NOT NULL, -- 0 or 1
    expires_at   BIGINT,          -- NULL while it runs
    -- The Response object: the terminal one if it ended, else the first. The byte 0x01 stands for the turn's output,
    -- and the byte of an echo's mark for that echo.
    body         BLOB NOT NULL
);
CREATE INDEX responses_running ON responses (server) WHERE state = 'running';
CREATE INDEX responses_by_expiry ON responses (expires_at);

-- Large values that responses repeat from their requests, such as tools and instructions, kept once for each owner.
CREATE TABLE echoes (
    digest TEXT NOT NULL PRIMARY KEY,
    value  BLOB NOT NULL
);
CREATE TABLE response_echoes (
    response TEXT NOT NULL REFERENCES responses (id) ON DELETE CASCADE,
    mark     BIGINT NOT NULL, -- 0x10 to 0x1F
    digest   TEXT NOT NULL REFERENCES echoes (digest),
    PRIMARY KEY (response, mark)
);
CREATE INDEX response_echoes_by_digest ON response_echoes (digest);

-- Runs of server-sent events, with marks for echoes. Runs may overlap, but leave no gap.
CREATE TABLE events (
    response     TEXT NOT NULL REFERENCES responses (id) ON DELETE CASCADE,
    first_number BIGINT NOT NULL,
    last_number  BIGINT NOT NULL,
    frames       BLOB NOT NULL,
    PRIMARY KEY (response, last_number)
);

-- Where to find the output item that an item_reference names.
CREATE TABLE items (
    id       TEXT NOT NULL PRIMARY KEY,
    response TEXT NOT NULL REFERENCES responses (id) ON DELETE CASCADE
);
CREATE INDEX items_by_response ON items (response);

-- A server on PostgreSQL shows that it is alive by changing its beat.
CREATE TABLE leases (
    server TEXT NOT NULL PRIMARY KEY,
    beat   BIGINT NOT NULL
);
