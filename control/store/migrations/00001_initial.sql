-- Every migration must run unchanged on SQLite and on PostgreSQL.

-- +goose Up
-- Which database this is, and how far it has come.
CREATE TABLE clock (
    only_row    INTEGER PRIMARY KEY CHECK (only_row = 1),
    sequence    BIGINT NOT NULL,
    last_number BIGINT NOT NULL,
    -- The change log is complete for every sequence above this one.
    log_floor   BIGINT NOT NULL,
    database_id TEXT NOT NULL,
    epoch       BIGINT NOT NULL
);

CREATE TABLE objects (
    kind TEXT NOT NULL,
    id   TEXT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (kind, id)
);

-- What objects are looked up by, references to other objects included.
CREATE TABLE object_keys (
    kind  TEXT NOT NULL,
    name  TEXT NOT NULL,
    value TEXT NOT NULL,
    id    TEXT NOT NULL,
    PRIMARY KEY (kind, name, value, id)
);

-- Values that only one owner may hold, such as addresses, MACs and segments.
CREATE TABLE claims (
    pool  TEXT NOT NULL,
    value BYTEA NOT NULL,
    owner TEXT NOT NULL,
    PRIMARY KEY (pool, value)
);
CREATE INDEX claims_by_owner ON claims (owner, pool, value);

-- The value that each pool last handed out.
CREATE TABLE claim_cursors (
    pool  TEXT PRIMARY KEY,
    value BYTEA NOT NULL
);

-- The change log: every cast, in the order of the transactions that made them.
CREATE TABLE changes (
    sequence BIGINT NOT NULL,
    position INTEGER NOT NULL,
    scope    TEXT NOT NULL,
    verb     TEXT NOT NULL,
    id       TEXT NOT NULL,
    PRIMARY KEY (sequence, position)
);
