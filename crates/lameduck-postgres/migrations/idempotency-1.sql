-- Format 1 of the idempotency keys. A released migration never changes.
CREATE TABLE {table} (
    scope          text COLLATE "C" NOT NULL CHECK (octet_length(scope) BETWEEN 1 AND 1024),
    key            text COLLATE "C" NOT NULL CHECK (octet_length(key) BETWEEN 1 AND 1024),
    request_sha256 bytea,
    result         json,
    created_at     timestamptz NOT NULL DEFAULT now(),
    expires_at     timestamptz NOT NULL,
    PRIMARY KEY (scope, key),
    CONSTRAINT lameduck_idempotency_format_1 CHECK (true)
);
CREATE INDEX ON {table} (expires_at);
