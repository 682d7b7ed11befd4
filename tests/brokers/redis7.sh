# shellcheck shell=bash disable=SC2034,SC2154 # Sourced by tests/with-brokers.
url_variable=REDIS7_URL

configure() {
  pick_port REDIS7_PORT
  export REDIS7_URL=redis://127.0.0.1:$REDIS7_PORT
}

start_natively() {
  conda_install redis-server=7.2
  launch redis7 "$REDIS7_PORT" "$prefix/bin/redis-server" --bind 127.0.0.1 --port "$REDIS7_PORT" --dir "$dir" \
    --save '' --shutdown-on-sigterm save
}
