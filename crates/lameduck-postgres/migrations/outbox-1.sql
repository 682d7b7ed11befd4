-- Format 1 of the outbox. A released migration never changes.
CREATE TABLE {table} (
    id           bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    message_id   uuid NOT NULL DEFAULT gen_random_uuid(),
    topic        text NOT NULL,
    key          text COLLATE "C" NOT NULL CHECK (octet_length(key) BETWEEN 1 AND 1024),
    payload      bytea NOT NULL,
    headers      jsonb NOT NULL DEFAULT '{}' CHECK (
        jsonb_typeof(headers) = 'object' AND NOT headers @? 'strict $.* ? (@.type() != "string")'
    ),
    created_at   timestamptz NOT NULL DEFAULT now(),
    failures     integer NOT NULL DEFAULT 0,
    last_error   text,
    retry_at     timestamptz,
    published_at timestamptz,
    CONSTRAINT lameduck_outbox_format_1 CHECK (true)
);
CREATE INDEX ON {table} (published_at, id);
CREATE INDEX ON {table} (key, id) WHERE published_at IS NULL;
