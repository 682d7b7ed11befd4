# shellcheck shell=bash disable=SC2034,SC2154 # Sourced by tests/with-brokers.
# shellcheck source=/dev/null
source "$root/tests/brokers/kafka.sh"

configure() {
  brokers=() controllers=() voters=
  for id in 0 1 2; do
    pick_port KAFKA_PORT
    pick_port KAFKA_CONTROLLER_PORT
    brokers+=("127.0.0.1:$KAFKA_PORT") controllers+=("127.0.0.1:$KAFKA_CONTROLLER_PORT")
    voters+=,$id@${controllers[id]}
  done
  export KAFKA_URL=${brokers[0]},${brokers[1]},${brokers[2]}
}

start_natively() {
  install_kafka
  java+=(-Xmx256m -XX:TieredStopAtLevel=1)
  for id in 0 1 2; do
    start_kafka "kafka-$id" "${brokers[id]#*:}" <<CONF
node.id=$id
listeners=PLAINTEXT://${brokers[id]},CONTROLLER://${controllers[id]}
controller.quorum.voters=${voters#,}
default.replication.factor=3
offsets.topic.replication.factor=3
min.insync.replicas=2
broker.heartbeat.interval.ms=500
broker.session.timeout.ms=4000
CONF
  done
  export CLUSTER_PROCESS_GROUPS=${groups[*]: -3}
}
