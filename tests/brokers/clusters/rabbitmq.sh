# shellcheck shell=bash disable=SC2034,SC2154 # Sourced by tests/with-brokers.
# shellcheck source=/dev/null
source "$root/tests/brokers/rabbitmq.sh"

configure() {
  listeners=() urls=()
  for id in 0 1 2; do
    pick_port RABBITMQ_PORT
    listeners+=("$RABBITMQ_PORT") urls+=("amqp://guest:guest@127.0.0.1:$RABBITMQ_PORT/%2f")
  done
  export AMQP_URL=${urls[0]} CLUSTER_URLS=${urls[*]}
}

start_natively() {
  start_epmd
  for id in 0 1 2; do
    start_rabbitmq "rabbitmq-$id" "${listeners[id]}" <<CONF
cluster_formation.peer_discovery_backend = classic_config
cluster_formation.classic_config.nodes.1 = rabbitmq-0@localhost
cluster_formation.classic_config.nodes.2 = rabbitmq-$((id > 0 ? id : 1))@localhost
CONF
    # The others join the first, which must be up by then.
    ((id > 0)) || await_launched
    ((id > 0)) || export CLUSTER_FIRST_NODE="${RABBITMQ_CTL%rabbitmqctl*} rabbitmq-server"
  done
  export CLUSTER_PROCESS_GROUPS=${groups[*]: -3}
}
