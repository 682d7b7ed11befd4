# shellcheck shell=bash disable=SC2034,SC2154 # Sourced by tests/with-brokers.
url_variable=AMQP_URL

configure() {
  pick_port RABBITMQ_PORT
  export AMQP_URL=amqp://guest:guest@127.0.0.1:$RABBITMQ_PORT/%2f
  pick_port RABBITMQ_TLS_PORT
  export AMQP_TLS_URL=amqps://guest:guest@127.0.0.1:$RABBITMQ_TLS_PORT/%2f
}

in_container() {
  RABBITMQ_CTL=$(printf '%q ' "${compose[@]}" exec -T rabbitmq rabbitmqctl)
  export RABBITMQ_CTL
}

# Sets $erlang. Left to itself, Erlang would start an epmd that outlives the broker.
start_epmd() {
  conda_install rabbitmq-server=4.2
  pick_port EPMD_PORT
  erlang=(env "PATH=$prefix/bin:$PATH" "HOME=$dir" "ERL_EPMD_PORT=$EPMD_PORT" ERL_EPMD_ADDRESS=127.0.0.1)
  launch epmd "$EPMD_PORT" "${erlang[@]}" epmd
  await_launched
}

# start_rabbitmq NAME PORT: starts a node, with more settings from the input.
start_rabbitmq() {
  pick_port ERLANG_PORT
  printf '%s\n' "listeners.tcp.1 = 127.0.0.1:$2" "distribution.listener.interface = 127.0.0.1" \
    "$(cat)" >"$dir/$1.conf"
  echo '[].' >"$dir/$1.plugins"
  local node=(
    "${erlang[@]}" "RABBITMQ_NODENAME=$1@localhost" "RABBITMQ_DIST_PORT=$ERLANG_PORT"
    "RABBITMQ_CONFIG_FILE=$dir/$1.conf" "RABBITMQ_ENABLED_PLUGINS_FILE=$dir/$1.plugins"
    "RABBITMQ_MNESIA_BASE=$dir/data" "RABBITMQ_LOG_BASE=$dir" RABBITMQ_LOGS=-
    "RABBITMQ_CTL_ERL_ARGS=-kernel inet_dist_use_interface {127,0,0,1}"
    # Consumer timeouts are checked at each tick, which is a minute by default.
    "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS=-rabbit channel_tick_interval 250"
  )
  RABBITMQ_CTL=$(printf '%q ' "${node[@]}" rabbitmqctl)
  export RABBITMQ_CTL
  launch "$1" "$2" "${node[@]}" rabbitmq-server
}

start_natively() {
  start_epmd
  start_rabbitmq rabbitmq "$RABBITMQ_PORT" <<CONF
listeners.ssl.1 = 127.0.0.1:$RABBITMQ_TLS_PORT
ssl_options.certfile = $TEST_CERTIFICATES/server.crt
ssl_options.keyfile = $TEST_CERTIFICATES/server.key
CONF
}
