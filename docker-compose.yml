# A simulated shop, learned from through Kafka, served and watched. See docs/deployment.md.
#
#   docker compose up -d                  # the trainer on the CPU
#   docker compose --profile gpu up -d    # on an NVIDIA GPU instead
name: nearline

x-nearline: &nearline
  build: .
  init: true
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]

x-checked: &checked
  interval: 10s
  timeout: 5s
  retries: 3
  # A new container compiles its kernels first.
  start_period: 3m

x-role: &role
  <<: *nearline
  restart: unless-stopped
  # A role saves on SIGTERM, and a large trainer takes a while.
  stop_grace_period: 2m
  # Metrics, for a Prometheus on the stack's network.
  expose: [9400]
  volumes:
    - shop:/shop:ro
    - runs:/runs
  depends_on:
    kafka: {condition: service_healthy}
    setup: {condition: service_completed_successfully}
  healthcheck:
    <<: *checked
    test: find /tmp/in-touch -mmin -1 | grep -q .

x-trainer: &trainer
  <<: *role
  environment:
    NEARLINE_WEBHOOK: ${NEARLINE_WEBHOOK:-}
  command: >-
    nearline run --role trainer --brokers kafka:19092 --out /runs/shop
    --config /shop/config.toml --health-file /tmp/in-touch
    --metrics-host 0.0.0.0 --metrics-port 9400 --token-file /shop/token

# Within its container a reader listens on every address, and so needs the token.
x-reader: &reader
  <<: *nearline
  restart: unless-stopped
  stop_grace_period: 1m
  volumes:
    - shop:/shop:ro
    - runs:/runs:ro
  # Ingest has made the run's folder by the time it is healthy.
  depends_on:
    ingest: {condition: service_healthy}

services:
  kafka:
    image: apache/kafka:4.4.0
    user: appuser
    restart: unless-stopped
    stop_grace_period: 1m
    ports:
      - 127.0.0.1:${KAFKA_PORT:-9092}:9092
    volumes:
      - kafka:/var/lib/kafka/data
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INTERNAL://:19092,HOST://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://kafka:19092,HOST://127.0.0.1:${KAFKA_PORT:-9092}
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INTERNAL:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: 2
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    healthcheck:
      test: /opt/kafka/bin/kafka-broker-api-versions.sh --bootstrap-server kafka:19092 >/dev/null
      interval: 15s
      timeout: 15s
      retries: 4
      start_period: 1m

  # The log, its config, the token and the topics. Done again, it changes nothing.
  setup:
    <<: *nearline
    restart: "no"
    volumes:
      - shop:/shop
    depends_on:
      kafka: {condition: service_healthy}
    command:
      - sh
      - -ec
      - |
        nearline simulate --out /shop \
          --users ${SHOP_USERS:-4000} --items ${SHOP_ITEMS:-2000} --days ${SHOP_DAYS:-14}
        [ -s /shop/token ] ||
          (umask 077 && python -c 'import secrets; print(secrets.token_urlsafe())' >/shop/token)
        python -c '
        from stream.kafka.access import Access
        from stream.kafka.cluster import Cluster
        with Cluster(Access.of("kafka:19092")) as cluster:
            cluster.create(["impressions", "clicks", "purchases"], partitions=3)'

  # Only once for the life of the volumes: sent again, the log would be late and be rejected.
  traffic:
    <<: *nearline
    restart: "no"
    volumes:
      - shop:/shop
    depends_on:
      setup: {condition: service_completed_successfully}
    command:
      - sh
      - -ec
      - |
        if [ -e /shop/published ]; then
          echo "The shop was published before. To start afresh, remove the stack's volumes."
          exit
        fi
        touch /shop/published
        exec nearline publish /shop/events.parquet --brokers kafka:19092 \
          --config /shop/config.toml --speed ${SHOP_SPEED:-600}

  ingest:
    <<: *role
    command: >-
      nearline run --role ingest --brokers kafka:19092 --out /runs/shop
      --config /shop/config.toml --health-file /tmp/in-touch
      --metrics-host 0.0.0.0 --metrics-port 9400 --token-file /shop/token

  features:
    <<: *role
    command: >-
      nearline run --role features --brokers kafka:19092 --out /runs/shop
      --config /shop/config.toml --health-file /tmp/in-touch
      --metrics-host 0.0.0.0 --metrics-port 9400 --token-file /shop/token
    deploy:
      replicas: ${FEATURE_WORKERS:-2}

  # A run has one trainer. The empty profile is on only while no other is asked for.
  trainer:
    <<: *trainer
    profiles: ["", cpu]

  trainer-gpu:
    <<: *trainer
    profiles: [gpu]
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}

  serve:
    <<: *reader
    ports:
      - 127.0.0.1:${SERVE_PORT:-8000}:8000
    command: nearline serve /runs/shop --host 0.0.0.0 --port 8000 --token-file /shop/token
    healthcheck:
      <<: *checked
      test: python -c 'import urllib.request as u; u.urlopen("http://127.0.0.1:8000/healthz")'

  monitor:
    <<: *reader
    ports:
      - 127.0.0.1:${MONITOR_PORT:-8050}:8050
    command: nearline monitor /runs/shop --host 0.0.0.0 --port 8050 --token-file /shop/token
    healthcheck:
      <<: *checked
      test: python -c 'import urllib.request as u; u.urlopen("http://127.0.0.1:8050/healthz")'

volumes:
  kafka:
  shop:
  runs:
