# shellcheck shell=bash disable=SC2034,SC2154 # Sourced by tests/with-brokers.
url_variable=MQTT_URL

configure() {
  pick_port MQTT_PORT
  export MQTT_URL=mqtt://127.0.0.1:$MQTT_PORT
}

start_natively() {
  conda_install mosquitto=2.0
  # There are no users, so any credentials are wrong.
  install -m 600 /dev/null "$dir/users"
  cat "$root/tests/brokers/mosquitto.conf" - >"$dir/mosquitto.conf" <<CONF
listener $MQTT_PORT 127.0.0.1
user $(id -un)
password_file $dir/users
persistence_location $dir/
CONF
  launch mosquitto "$MQTT_PORT" env "PATH=$prefix/sbin:$prefix/bin:$PATH" mosquitto -c "$dir/mosquitto.conf"
}
