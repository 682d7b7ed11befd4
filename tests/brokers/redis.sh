# shellcheck shell=bash disable=SC2034,SC2154 # Sourced by tests/with-brokers.
url_variable=REDIS_URL

configure() {
  pick_port REDIS_PORT
  export REDIS_URL=redis://127.0.0.1:$REDIS_PORT
  pick_port REDIS_TLS_PORT
  export REDIS_TLS_URL=rediss://secure:s3cret@127.0.0.1:$REDIS_TLS_PORT
}

start_natively() {
  conda_install redis-server=8.8
  launch redis "$REDIS_PORT" "$prefix/bin/redis-server" --bind 127.0.0.1 --port "$REDIS_PORT" --dir "$dir" \
    --save '' --shutdown-on-sigterm save --user secure on '>s3cret' allkeys allchannels allcommands \
    --tls-port "$REDIS_TLS_PORT" --tls-auth-clients no \
    --tls-cert-file "$TEST_CERTIFICATES/server.crt" --tls-key-file "$TEST_CERTIFICATES/server.key"
}
