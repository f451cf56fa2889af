# The whole path on one machine, on Microsoft's Service Bus emulator. See docs/guides/deploy-with-docker.md.
name: servicebus-bridge

x-sbridge: &sbridge
  build: ..
  restart: unless-stopped
  stop_grace_period: 30s # a part takes up to 25 s to finish or hand back its work
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-database-url: &database-url postgresql://sbridge:${POSTGRES_PASSWORD:?run infra/new-secrets}@postgres/sbridge

x-sql-server: &sql-server
  ACCEPT_EULA: ${ACCEPT_EULA:?set it to Y to accept the licences of the emulator and SQL Server}
  MSSQL_SA_PASSWORD: ${MSSQL_SA_PASSWORD:?run infra/new-secrets}

services:
  bridge:
    <<: *sbridge
    environment: &bridge-settings
      # The emulator's key is this fixed text.
      SERVICEBUS_CONNECTION_STRING: Endpoint=sb://servicebus;SharedAccessKeyName=RootManageSharedAccessKey;SharedAccessKey=SAS_KEY_VALUE;UseDevelopmentEmulator=true;
      SERVICEBUS_RESPONSE_TOPIC: responses
      SERVICEBUS_DRAIN_CATCH_UP: "true"
      BRIDGE_DATABASE_URL: *database-url
      BRIDGE_TARGET_URL: http://queue:8080/v1/jobs
      BRIDGE_TARGET_BULK_URL: http://queue:8080/v1/jobs/bulk
      BRIDGE_TARGET_TOKEN: ${SUBMIT_TOKEN:?run infra/new-secrets}
      BRIDGE_ROUTES_FILE: ${ROUTES:+/etc/sbridge/routes.toml}
      QUEUE_URL: http://queue:8080
      QUEUE_TOKEN: ${WORKER_TOKEN} # for the messages that jobs publish
    volumes:
      - &routes-file
        type: bind
        source: ${ROUTES:-/dev/null}
        target: /etc/sbridge/routes.toml
        read_only: true
        bind: { create_host_path: false } # or a mistyped path would become an empty folder
      - &backups "backups:/app/.sbridge" # or a new container would lose the backup of a `dlq purge`
    ports: ["127.0.0.1:9090:9090"]
    depends_on:
      # The emulator has no health check; the bridge keeps trying until it answers.
      servicebus: { condition: service_started }
      queue: { condition: service_healthy }

  queue:
    <<: *sbridge
    command: [queue, --host, 0.0.0.0, --jobs, "${JOBS:-bridge.demo.jobs}"]
    environment:
      QUEUE_DATABASE_URL: *database-url
      QUEUE_SUBMIT_TOKENS: ${SUBMIT_TOKEN:?run infra/new-secrets}
      QUEUE_WORKER_TOKENS: ${WORKER_TOKEN:?run infra/new-secrets}
      QUEUE_ADMIN_TOKENS: ${ADMIN_TOKEN:?run infra/new-secrets}
      QUEUE_METRICS_TOKENS: ${METRICS_TOKEN:-}
      QUEUE_TOKEN: ${ADMIN_TOKEN} # for `sbridge jobs` in this container
      # Catch-up lifts the ceiling of the drain, which the default limit would put back.
      OPENAPI_RATE_LIMIT_REQUESTS_PER_WINDOW: "60000"
    ports: ["127.0.0.1:8080:8080"]
    depends_on:
      postgres: { condition: service_healthy }

  worker:
    <<: *sbridge
    command: [work, --jobs, "${JOBS:-bridge.demo.jobs}"]
    environment:
      QUEUE_URL: http://queue:8080
      QUEUE_TOKEN: ${WORKER_TOKEN}
    depends_on:
      queue: { condition: service_healthy }

  web:
    <<: *sbridge
    command: [web, --host, 0.0.0.0, --port, "8080"]
    environment:
      <<: *bridge-settings
      BRIDGE_ADMIN_TOKENS: ${ADMIN_TOKEN:?run infra/new-secrets}
      QUEUE_TOKEN: ${ADMIN_TOKEN}
    volumes: [*routes-file, *backups]
    ports: ["127.0.0.1:8800:8080"]
    depends_on:
      postgres: { condition: service_healthy }

  postgres:
    image: postgres:16
    restart: unless-stopped
    environment:
      POSTGRES_USER: sbridge
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, because the server that creates the database answers on the socket and then restarts.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=sbridge]
      interval: 5s
      start_period: 60s

  servicebus:
    image: mcr.microsoft.com/azure-messaging/servicebus-emulator:2.0.1
    restart: unless-stopped
    environment:
      <<: *sql-server
      SQL_SERVER: sqlserver
    volumes: ["./emulator.json:/ServiceBus_Emulator/ConfigFiles/Config.json:ro"]
    ports: ["127.0.0.1:5672:5672"]
    depends_on: [sqlserver]

  sqlserver:
    image: mcr.microsoft.com/mssql/server:2022-latest
    platform: linux/amd64
    restart: unless-stopped
    environment: *sql-server

volumes:
  postgres:
  backups: # of purged and edited dead letters
