# Kafka, one learner, any number of scorers, and the server with its console, on one machine.
#
#   docker compose up --build --detach --scale scorer=3
#   STREAM_NB_BROKER=127.0.0.1:9092 stream-nb status
#   docker compose exec server cat /var/lib/stream-nb/token     (for http://127.0.0.1:8080)
name: stream-nb

x-consumer: &consumer
  build: .
  restart: unless-stopped
  stop_grace_period: 1m # to finish a batch, and for the learner a snapshot
  depends_on:
    kafka:
      condition: service_healthy
  environment:
    STREAM_NB_BROKER: kafka:19092
    STREAM_NB_STATE_DIR: /var/lib/stream-nb
    STREAM_NB_MONITOR__HOST: 0.0.0.0 # inside the container; it is published on loopback only
    STREAM_NB_MONITOR__PORT: 9100
  healthcheck:
    test:
      - CMD
      - python
      - -c
      - import urllib.request; urllib.request.urlopen("http://127.0.0.1:9100/healthz", timeout=4)
    interval: 15s
    timeout: 5s
    start_period: 1m

services:
  kafka:
    # Not 4.4.0: after a crash, a lone 4.4.0 broker can deliver records that were aborted.
    image: apache/kafka:4.2.1
    restart: unless-stopped
    stop_grace_period: 1m
    ports:
      - 127.0.0.1:9092:9092
    volumes:
      - kafka:/var/lib/kafka/data
    # Setting any property here discards the image's defaults, so this is the whole configuration.
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INTERNAL://:19092,HOST://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INTERNAL:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      # A killed scorer hides later labels until the broker notices that its transaction is overdue.
      KAFKA_TRANSACTION_ABORT_TIMED_OUT_TRANSACTION_CLEANUP_INTERVAL_MS: 2000
    healthcheck:
      test:
        - CMD
        - /opt/kafka/bin/kafka-broker-api-versions.sh
        - --bootstrap-server
        - localhost:19092
      interval: 10s
      timeout: 10s
      retries: 6
      start_period: 30s

  learner:
    <<: *consumer
    command: [learner]
    ports:
      - 127.0.0.1:9100:9100
    volumes:
      - learner:/var/lib/stream-nb

  scorer:
    <<: *consumer
    command: [scorer]
    ports:
      - 127.0.0.1::9100 # a free port for each: docker compose port --index 1 scorer 9100

  server:
    <<: *consumer
    # Other containers can reach it, so it needs a token. One is made at the first start.
    entrypoint:
      - sh
      - -ec
      - |
        file=$$STREAM_NB_STATE_DIR/token
        test -s $$file || (umask 077; python -c "import secrets; print(secrets.token_hex())" > $$file)
        STREAM_NB_SERVER__TOKEN=$$(cat $$file) exec stream-nb serve --host 0.0.0.0
    ports:
      - 127.0.0.1:8080:8080
    volumes:
      - server:/var/lib/stream-nb

volumes:
  kafka:
  learner:
  server:
