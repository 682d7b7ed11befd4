# shellcheck shell=bash disable=SC2034,SC2154 # Sourced by tests/with-brokers.
url_variable=MQTT_URL

configure() {
  pick_port MQTT_PORT
  export MQTT_URL=mqtt://127.0.0.1:$MQTT_PORT
  pick_port MQTT_TLS_PORT
  export MQTT_TLS_URL=mqtts://secure:s3cret@127.0.0.1:$MQTT_TLS_PORT
}

start_natively() {
  conda_install mosquitto=2.0
  "$prefix/bin/mosquitto_passwd" -b -c "$dir/users" secure s3cret
  cat "$root/tests/brokers/mosquitto.conf" - >"$dir/mosquitto.conf" <<CONF
listener $MQTT_PORT 127.0.0.1
listener $MQTT_TLS_PORT 127.0.0.1
certfile $TEST_CERTIFICATES/server.crt
keyfile $TEST_CERTIFICATES/server.key
user $(id -un)
password_file $dir/users
persistence_location $dir/
CONF
  launch mosquitto "$MQTT_PORT" env "PATH=$prefix/sbin:$prefix/bin:$PATH" mosquitto -c "$dir/mosquitto.conf"
}
