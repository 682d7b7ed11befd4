# The brokers for tests/run. It picks free ports; by hand, `docker compose up` uses the usual ones.
services:
  rabbitmq:
    image: rabbitmq:4.2
    ports:
      - "127.0.0.1:${RABBITMQ_PORT:-5672}:5672"
    healthcheck:
      test: ["CMD", "gosu", "rabbitmq", "rabbitmq-diagnostics", "-q", "check_port_connectivity"]
      interval: 2s
      timeout: 20s
      retries: 60
  redis:
    image: redis:8.8
    command: ["redis-server", "--save", "", "--shutdown-on-sigterm", "save"]
    ports:
      - "127.0.0.1:${REDIS_PORT:-6379}:6379"
    healthcheck:
      test: ["CMD", "redis-cli", "ping"]
      interval: 1s
      retries: 60
  kafka:
    image: apache/kafka:4.2.0
    ports:
      - "127.0.0.1:${KAFKA_PORT:-9092}:9092"
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://:9092,INSIDE://localhost:9094,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:${KAFKA_PORT:-9092},INSIDE://localhost:9094
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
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
    image: eclipse-mosquitto:2.0
    command:
      - sh
      - -c
      - install -m 600 -o mosquitto /dev/null /tmp/users &&
        printf 'listener 1883\npassword_file /tmp/users\npersistence_location /tmp/\n' | cat /test.conf - >/tmp/conf &&
        exec mosquitto -c /tmp/conf
    volumes:
      - ./tests/brokers/mosquitto.conf:/test.conf:ro
    ports:
      - "127.0.0.1:${MQTT_PORT:-1883}:1883"
    healthcheck:
      test: ["CMD", "mosquitto_pub", "-t", "health", "-n"]
  postgres:
    image: postgres:18
    command: ["postgres", "-N", "400", "-c", "fsync=off"]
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
  nats:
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
