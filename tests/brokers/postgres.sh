# shellcheck shell=bash disable=SC2034,SC2154 # Sourced by tests/with-brokers.
url_variable=DATABASE_URL

configure() {
  pick_port POSTGRES_PORT
  local url=postgres://postgres:postgres@127.0.0.1:$POSTGRES_PORT/postgres
  export DATABASE_URL="$url?sslmode=disable" DATABASE_TLS_URL="$url?sslmode=verify-full"
}

start_natively() {
  local as=(env) cache=$LAMEDUCK_CACHE
  # PostgreSQL refuses to run as root, and root's cache is usually closed to everyone else.
  if ((EUID == 0)); then
    as+=(-C "$dir" setpriv --reuid nobody --regid "$(id -g nobody)" --clear-groups)
    chmod o+x "$scratch"
    chown nobody "$dir"
    "${as[@]}" test -w "$dir" || fail "the user nobody cannot reach $dir. Set TMPDIR to a folder that it can."
    mkdir -p "$cache"
    "${as[@]}" test -x "$cache" || cache=/var/cache/lameduck
  fi
  local mask
  mask=$(umask)
  umask 022
  LAMEDUCK_CACHE=$cache conda_install postgresql=18
  echo postgres >"$dir/password"
  umask "$mask"
  "${as[@]}" "$prefix/bin/initdb" --pgdata "$dir/data" --username postgres --pwfile "$dir/password" \
    --auth scram-sha-256 --encoding UTF8 --no-locale --no-sync -c scram_iterations=1 >/dev/null
  # It takes only a key that is its own and private.
  "${as[@]}" tee "$dir/server.pem" <"$TEST_CERTIFICATES/server.pem" >/dev/null
  chmod 600 "$dir/server.pem"
  launch postgres "$POSTGRES_PORT" "${as[@]}" "$prefix/bin/postgres" -D "$dir/data" \
    -h 127.0.0.1 -p "$POSTGRES_PORT" -k '' -N 400 -c fsync=off -c dynamic_shared_memory_type=mmap \
    -c ssl=on -c "ssl_cert_file=$dir/server.pem" -c "ssl_key_file=$dir/server.pem"
}
