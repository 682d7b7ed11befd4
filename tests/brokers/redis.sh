# shellcheck shell=bash disable=SC2034,SC2154 # Sourced by tests/with-brokers.
url_variable=REDIS_URL

configure() {
  pick_port REDIS_PORT
  export REDIS_URL=redis://127.0.0.1:$REDIS_PORT
}

start_natively() {
  conda_install redis-server=8.8
  launch redis "$REDIS_PORT" "$prefix/bin/redis-server" --bind 127.0.0.1 --port "$REDIS_PORT" --dir "$dir" \
    --save '' --shutdown-on-sigterm save
}
