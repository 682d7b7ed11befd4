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
    command: ["redis-server", "--save", ""]
    ports:
      - "127.0.0.1:${REDIS_PORT:-6379}:6379"
    healthcheck:
      test: ["CMD", "redis-cli", "ping"]
      interval: 1s
      retries: 60
