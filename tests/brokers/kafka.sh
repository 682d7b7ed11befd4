# shellcheck shell=bash disable=SC2034,SC2154 # Sourced by tests/with-brokers.
url_variable=KAFKA_URL

configure() {
  pick_port KAFKA_PORT
  pick_port KAFKA_TLS_PORT
  export KAFKA_URL=127.0.0.1:$KAFKA_PORT KAFKA_TLS_URL=127.0.0.1:$KAFKA_TLS_PORT
}

# Sets $java, and puts a Java on the PATH if there is none.
install_kafka() {
  local pom=$root/tests/brokers/kafka.pom.xml jars
  jars=$LAMEDUCK_CACHE/kafka-$(cksum <"$pom" | cut -d ' ' -f 1)
  java=(java -Xmx1g -XX:+UseSerialGC -XX:-UsePerfData -cp "$jars/*")
  if ! command -v java >/dev/null || ! command -v mvn >/dev/null; then
    conda_install openjdk=21 maven
    export PATH=$prefix/bin:$PATH JAVA_HOME=$prefix/lib/jvm
  fi
  [[ -e $jars/.complete ]] && return
  echo "installing Apache Kafka into $jars" >&2
  mvn --quiet --batch-mode --file "$pom" "-DoutputDirectory=$jars" \
    org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies >&2
  touch "$jars/.complete"
}

# start_kafka NAME PORT [ARGUMENT FOR FORMATTING]: starts a node, with more settings from the input.
start_kafka() {
  local settings=$dir/$1.properties
  cat "$root/tests/brokers/kafka.properties" - <(echo "log.dirs=$dir/$1") >"$settings"
  "${java[@]}" -XX:TieredStopAtLevel=1 kafka.tools.StorageTool format "${@:3}" \
    --cluster-id bGFtZWR1Y2stdGVzdHMtMQ --config "$settings" >"$scratch/format.log" 2>&1 ||
    fail "formatting Kafka's storage: $(<"$scratch/format.log")"
  launch "$1" "$2" "${java[@]}" kafka.Kafka "$settings"
}

start_natively() {
  install_kafka
  pick_port KAFKA_CONTROLLER_PORT
  start_kafka kafka "$KAFKA_PORT" --standalone <<CONF
listeners=PLAINTEXT://$KAFKA_URL,SASL_SSL://$KAFKA_TLS_URL,CONTROLLER://127.0.0.1:$KAFKA_CONTROLLER_PORT
controller.quorum.bootstrap.servers=127.0.0.1:$KAFKA_CONTROLLER_PORT
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT
ssl.keystore.type=PEM
ssl.keystore.location=$TEST_CERTIFICATES/server.pem
sasl.enabled.mechanisms=PLAIN
listener.name.sasl_ssl.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required user_secure="s3cret";
CONF
}
