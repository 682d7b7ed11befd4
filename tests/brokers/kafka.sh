# shellcheck shell=bash disable=SC2034,SC2154 # Sourced by tests/with-brokers.
url_variable=KAFKA_URL

configure() {
  pick_port KAFKA_PORT
  export KAFKA_URL=127.0.0.1:$KAFKA_PORT
}

# Sets $jars, and puts a Java on the PATH if there is none.
install_kafka() {
  local pom=$root/tests/brokers/kafka.pom.xml
  jars=$LAMEDUCK_CACHE/kafka-$(cksum <"$pom" | cut -d ' ' -f 1)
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

start_natively() {
  install_kafka
  pick_port KAFKA_CONTROLLER_PORT
  cat "$root/tests/brokers/kafka.properties" - >"$dir/server.properties" <<CONF
listeners=PLAINTEXT://$KAFKA_URL,CONTROLLER://127.0.0.1:$KAFKA_CONTROLLER_PORT
controller.quorum.bootstrap.servers=127.0.0.1:$KAFKA_CONTROLLER_PORT
log.dirs=$dir/data
CONF
  local java=(java -Xmx1g -XX:+UseSerialGC -XX:-UsePerfData -cp "$jars/*")
  "${java[@]}" -XX:TieredStopAtLevel=1 kafka.tools.StorageTool format --standalone \
    --cluster-id bGFtZWR1Y2stdGVzdHMtMQ --config "$dir/server.properties" >"$scratch/format.log" 2>&1 ||
    fail "formatting Kafka's storage: $(<"$scratch/format.log")"
  launch kafka "$KAFKA_PORT" "${java[@]}" kafka.Kafka "$dir/server.properties"
}
