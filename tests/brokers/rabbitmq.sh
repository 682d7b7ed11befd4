# shellcheck shell=bash disable=SC2034,SC2154 # Sourced by tests/with-brokers.
url_variable=AMQP_URL

configure() {
  pick_port RABBITMQ_PORT
  export AMQP_URL=amqp://guest:guest@127.0.0.1:$RABBITMQ_PORT/%2f
}

in_container() {
  RABBITMQ_CTL=$(printf '%q ' "${compose[@]}" exec -T rabbitmq rabbitmqctl)
  export RABBITMQ_CTL
}

start_natively() {
  conda_install rabbitmq-server=4.2
  pick_port EPMD_PORT
  pick_port ERLANG_PORT
  cat >"$dir/rabbitmq.conf" <<CONF
listeners.tcp.1 = 127.0.0.1:$RABBITMQ_PORT
distribution.listener.interface = 127.0.0.1
CONF
  echo '[].' >"$dir/plugins"
  local node=(
    env "PATH=$prefix/bin:$PATH" "HOME=$dir" "ERL_EPMD_PORT=$EPMD_PORT" ERL_EPMD_ADDRESS=127.0.0.1
    RABBITMQ_NODENAME=lameduck@localhost "RABBITMQ_DIST_PORT=$ERLANG_PORT"
    "RABBITMQ_CONFIG_FILE=$dir/rabbitmq.conf" "RABBITMQ_ENABLED_PLUGINS_FILE=$dir/plugins"
    "RABBITMQ_MNESIA_BASE=$dir/data" "RABBITMQ_LOG_BASE=$dir" RABBITMQ_LOGS=-
    "RABBITMQ_CTL_ERL_ARGS=-kernel inet_dist_use_interface {127,0,0,1}"
  )
  RABBITMQ_CTL=$(printf '%q ' "${node[@]}" rabbitmqctl)
  export RABBITMQ_CTL
  # Left to itself, Erlang would start an epmd that outlives the broker.
  launch epmd "$EPMD_PORT" "${node[@]}" epmd
  await_launched
  launch rabbitmq "$RABBITMQ_PORT" "${node[@]}" rabbitmq-server
}
