-- Two tables in format 1, with rows in every state.
CREATE TABLE outbox_1 (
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
CREATE INDEX ON outbox_1 (published_at, id);
CREATE INDEX ON outbox_1 (key, id) WHERE published_at IS NULL;
INSERT INTO outbox_1 (topic, key, payload, published_at) VALUES ('orders', '7', 'placed', now());
INSERT INTO outbox_1 (message_id, topic, key, payload, headers, failures, last_error, retry_at)
VALUES ('3f2c1c1e-8d0b-4c57-9a53-0d4f6f1b2a77', 'orders', '7', 'packed', '{"type": "order"}',
        2, 'no broker', '2001-01-01');

CREATE TABLE keys_1 (
    scope          text COLLATE "C" NOT NULL CHECK (octet_length(scope) BETWEEN 1 AND 1024),
    key            text COLLATE "C" NOT NULL CHECK (octet_length(key) BETWEEN 1 AND 1024),
    request_sha256 bytea,
    result         json,
    created_at     timestamptz NOT NULL DEFAULT now(),
    expires_at     timestamptz NOT NULL,
    PRIMARY KEY (scope, key),
    CONSTRAINT lameduck_idempotency_format_1 CHECK (true)
);
CREATE INDEX ON keys_1 (expires_at);
INSERT INTO keys_1 (scope, key, request_sha256, result, expires_at)
VALUES ('charge', '7', sha256('250'), '[750,"EUR"]', '3001-01-01');
