CREATE TABLE IF NOT EXISTS orders (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    customer   text NOT NULL,
    cents      bigint NOT NULL CHECK (cents > 0),
    placed_at  timestamptz NOT NULL DEFAULT now(),
    charged_at timestamptz
);
CREATE INDEX IF NOT EXISTS orders_by_charged_at ON orders (charged_at);

CREATE TABLE IF NOT EXISTS accounts (
    customer      text PRIMARY KEY,
    charged_cents bigint NOT NULL
);
