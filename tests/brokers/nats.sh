# shellcheck shell=bash disable=SC2034,SC2154 # Sourced by tests/with-brokers.
url_variable=NATS_URL

configure() {
  pick_port NATS_PORT
  export NATS_URL=nats://127.0.0.1:$NATS_PORT
  pick_port NATS_TLS_PORT
  export NATS_TLS_URL=tls://secure:s3cret@127.0.0.1:$NATS_TLS_PORT
}

in_container() { containers+=(nats-tls); }

start_natively() {
  local version=2.15.3 go=go
  local bin=$LAMEDUCK_CACHE/nats-server-$version
  if [[ ! -x $bin/nats-server ]]; then
    if ! command -v go >/dev/null; then
      conda_install go-nocgo
      go=$prefix/bin/go
    fi
    echo "building nats-server $version into $bin" >&2
    GOBIN=$bin CGO_ENABLED=0 "$go" install "github.com/nats-io/nats-server/v2@v$version" >&2
  fi
  NATS_STORE=$dir launch nats "$NATS_PORT" "$bin/nats-server" --config "$root/tests/brokers/nats.conf" \
    --addr 127.0.0.1 --port "$NATS_PORT"
  NATS_STORE=$dir/tls NATS_CERTIFICATE=$TEST_CERTIFICATES/server.pem launch nats-tls "$NATS_TLS_PORT" \
    "$bin/nats-server" --config "$root/tests/brokers/nats-tls.conf" --addr 127.0.0.1 --port "$NATS_TLS_PORT"
}
