# The brokers for tests/run. It picks free ports; by hand, `docker compose up` uses the usual ones.
x-tls: &tls
  depends_on:
    certificates:
      condition: service_completed_successfully
  volumes:
    - &certificates ${TEST_CERTIFICATES:-certificates}:/tls
volumes:
  certificates:
services:
  certificates:
    image: postgres:18 # It has bash and openssl.
    entrypoint: ["/certificates", "/tls"]
    volumes:
      - *certificates
      - ./tests/brokers/certificates:/certificates:ro
  rabbitmq:
    <<: *tls
    image: rabbitmq:4.2
    environment:
      RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS: -rabbit channel_tick_interval 250
    volumes:
      - *certificates
      - ./tests/brokers/rabbitmq-container.conf:/etc/rabbitmq/conf.d/20-tls.conf:ro
    ports:
      - "127.0.0.1:${RABBITMQ_PORT:-5672}:5672"
      - "127.0.0.1:${RABBITMQ_TLS_PORT:-5671}:5671"
    healthcheck:
      test: ["CMD", "gosu", "rabbitmq", "rabbitmq-diagnostics", "-q", "check_port_connectivity"]
      interval: 2s
      timeout: 20s
      retries: 60
  redis:
    <<: *tls
    image: redis:8.8
    command: >-
      redis-server --save '' --shutdown-on-sigterm save
      --user secure on '>s3cret' allkeys allchannels allcommands
      --tls-port 6380 --tls-auth-clients no --tls-cert-file /tls/server.crt --tls-key-file /tls/server.key
    ports:
      - "127.0.0.1:${REDIS_PORT:-6379}:6379"
      - "127.0.0.1:${REDIS_TLS_PORT:-6380}:6380"
    healthcheck:
      test: ["CMD", "redis-cli", "ping"]
      interval: 1s
      retries: 60
  kafka:
    <<: *tls
    image: apache/kafka:4.2.0
    ports:
      - "127.0.0.1:${KAFKA_PORT:-9092}:9092"
      - "127.0.0.1:${KAFKA_TLS_PORT:-9095}:9095"
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://:9092,SECURE://:9095,INSIDE://localhost:9094,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:${KAFKA_PORT:-9092},SECURE://127.0.0.1:${KAFKA_TLS_PORT:-9095},INSIDE://localhost:9094
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,SECURE:SASL_SSL,INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_SSL_KEYSTORE_TYPE: PEM
      KAFKA_SSL_KEYSTORE_LOCATION: /tls/server.pem
      KAFKA_SASL_ENABLED_MECHANISMS: PLAIN
      KAFKA_LISTENER_NAME_SECURE_PLAIN_SASL_JAAS_CONFIG: org.apache.kafka.common.security.plain.PlainLoginModule required user_secure="s3cret";
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: "1"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_NUM_PARTITIONS: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
      KAFKA_GROUP_MIN_SESSION_TIMEOUT_MS: "1000"
      KAFKA_GROUP_CONSUMER_MIN_HEARTBEAT_INTERVAL_MS: "100"
      KAFKA_GROUP_CONSUMER_HEARTBEAT_INTERVAL_MS: "500"
      KAFKA_GROUP_CONSUMER_MIN_SESSION_TIMEOUT_MS: "6000"
      KAFKA_GROUP_CONSUMER_SESSION_TIMEOUT_MS: "6000"
      KAFKA_LOG_CLEANER_BACKOFF_MS: "200"
      KAFKA_LOG_CLEANER_DEDUPE_BUFFER_SIZE: "2000000"
    healthcheck:
      test: ["CMD", "/opt/kafka/bin/kafka-topics.sh", "--bootstrap-server", "localhost:9094", "--list"]
      interval: 3s
      timeout: 20s
      retries: 60
  mosquitto:
    <<: *tls
    image: eclipse-mosquitto:2.0
    command:
      - sh
      - -c
      - rm -f /tmp/users && mosquitto_passwd -b -c /tmp/users secure s3cret && chown mosquitto /tmp/users &&
        printf '%s\n' 'listener 1883' 'listener 8883' 'certfile /tls/server.crt' 'keyfile /tls/server.key'
        'password_file /tmp/users' 'persistence_location /tmp/' | cat /test.conf - >/tmp/conf &&
        exec mosquitto -c /tmp/conf
    volumes:
      - *certificates
      - ./tests/brokers/mosquitto.conf:/test.conf:ro
    ports:
      - "127.0.0.1:${MQTT_PORT:-1883}:1883"
      - "127.0.0.1:${MQTT_TLS_PORT:-8883}:8883"
    healthcheck:
      test: ["CMD", "mosquitto_pub", "-t", "health", "-n"]
  postgres:
    <<: *tls
    image: postgres:18
    command:
      - sh
      - -c
      - install -m 600 -o postgres /tls/server.pem /tmp/server.pem &&
        exec docker-entrypoint.sh postgres -N 400 -c fsync=off
        -c ssl=on -c ssl_cert_file=/tmp/server.pem -c ssl_key_file=/tmp/server.pem
    environment:
      POSTGRES_PASSWORD: postgres
    ports:
      - "127.0.0.1:${POSTGRES_PORT:-5432}:5432"
    healthcheck:
      test: ["CMD", "pg_isready", "--host", "127.0.0.1"]
      interval: 1s
      retries: 60
  redis7:
    image: redis:7.2
    command: ["redis-server", "--save", "", "--shutdown-on-sigterm", "save"]
    ports:
      - "127.0.0.1:${REDIS7_PORT:-6377}:6379"
    healthcheck:
      test: ["CMD", "redis-cli", "ping"]
      interval: 1s
      retries: 60
  nats: &nats
    image: nats:2.15-alpine
    command: ["--config", "/etc/lameduck.conf", "--http_port", "8222"]
    environment:
      NATS_STORE: /tmp/nats
    volumes:
      - ./tests/brokers/nats.conf:/etc/lameduck.conf:ro
    ports:
      - "127.0.0.1:${NATS_PORT:-4222}:4222"
    healthcheck:
      test: ["CMD", "wget", "-q", "--spider", "http://127.0.0.1:8222/healthz"]
      interval: 1s
      retries: 60
  nats-tls:
    <<: [*tls, *nats]
    environment:
      NATS_STORE: /tmp/nats
      NATS_CERTIFICATE: /tls/server.pem
    volumes:
      - *certificates
      - ./tests/brokers/nats-tls.conf:/etc/lameduck.conf:ro
    ports:
      - "127.0.0.1:${NATS_TLS_PORT:-4223}:4222"
