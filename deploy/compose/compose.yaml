# Fairshare on one Linux machine: ./init && docker compose up --detach --wait
# Build the image first: see docs/deploying.md. Put your own changes in compose.override.yaml.
name: fairshare

x-locked-down: &locked-down
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local

x-task: &task
  <<: *locked-down
  image: ${FAIRSHARE_IMAGE:-fairshare:local}
  # The default name is not ours on any registry.
  pull_policy: never

x-service: &service
  <<: *task
  restart: unless-stopped
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9464/readyz')"]
    interval: 10s
    timeout: 10s
    start_period: 60s

x-database: &database
  FAIRSHARE_DATABASE_URL: postgresql://fairshare:${POSTGRES_PASSWORD:?run ./init first}@postgres/fairshare

x-migrated: &migrated
  migrate:
    condition: service_completed_successfully

x-engine-user: &engine-user
  group_add: ["${DOCKER_GID:?run ./init first}"]

x-engine-socket: &engine-socket
  type: bind
  source: ${DOCKER_SOCKET:-/var/run/docker.sock}
  target: /var/run/docker.sock

services:
  postgres:
    <<: *locked-down
    image: ${POSTGRES_IMAGE:-postgres:17}
    user: postgres
    read_only: false
    restart: unless-stopped
    environment:
      # From version 18 the image's default is another folder, outside the volume below.
      PGDATA: /var/lib/postgresql/data
      POSTGRES_USER: fairshare
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run ./init first}
    volumes:
      - postgres:/var/lib/postgresql/data
    shm_size: 256mb
    networks: [database]
    stop_grace_period: 60s
    healthcheck:
      # Over TCP, because the server that creates the data folder listens on the socket alone.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=fairshare]
      interval: 2s
      timeout: 10s
      start_period: 60s

  migrate:
    <<: *task
    command: [fairshare, migrate]
    environment: *database
    networks: [database]
    depends_on:
      postgres:
        condition: service_healthy

  # Each `up` renews both certificates. Only this container sees the CA's key.
  certs:
    <<: *task
    working_dir: /etc/fairshare
    command:
      - sh
      - -ec
      - |
        fairshare certs --dir ca --days 3650
        for side in dispatcher agent; do
          cp ca/ca.crt $$side/
          mv ca/$$side.crt ca/$$side.key $$side/
        done
    volumes:
      - ca:/etc/fairshare/ca
      - dispatcher-tls:/etc/fairshare/dispatcher
      - agent-tls:/etc/fairshare/agent
    network_mode: none

  api:
    <<: *service
    command: [fairshare-api]
    environment:
      <<: *database
      FAIRSHARE_ADMIN_TOKEN: ${FAIRSHARE_ADMIN_TOKEN:?run ./init first}
      FAIRSHARE_URL: http://127.0.0.1:8080
    # The API speaks plain HTTP, and a published port passes the host's firewall.
    ports: ["${FAIRSHARE_PUBLISH:-127.0.0.1:8080}:8080"]
    networks: [database, services, outside]
    stop_grace_period: 20s
    depends_on: *migrated

  dispatcher:
    <<: *service
    command: [fairshare-dispatcher]
    environment:
      <<: *database
      FAIRSHARE_TLS_CA: /etc/fairshare/dispatcher/ca.crt
      FAIRSHARE_DISPATCHER_CERT: /etc/fairshare/dispatcher/dispatcher.crt
      FAIRSHARE_DISPATCHER_KEY: /etc/fairshare/dispatcher/dispatcher.key
    volumes:
      - dispatcher-tls:/etc/fairshare/dispatcher:ro
    networks: [database, services]
    depends_on:
      <<: *migrated
      certs:
        condition: service_completed_successfully

  reaper:
    <<: *service
    command: [fairshare-reaper]
    environment: *database
    networks: [database, services]
    depends_on: *migrated

  agent:
    <<: [*service, *engine-user]
    command: [fairshare-agent]
    environment:
      FAIRSHARE_SLOTS: ${FAIRSHARE_SLOTS:-sm=2}
      # The host name changes with the container, and a new one must find what the last one left.
      FAIRSHARE_AGENT_NAME: compose
      FAIRSHARE_DISPATCHERS: dispatcher:7443
      FAIRSHARE_TLS_CA: /etc/fairshare/agent/ca.crt
      FAIRSHARE_AGENT_CERT: /etc/fairshare/agent/agent.crt
      FAIRSHARE_AGENT_KEY: /etc/fairshare/agent/agent.key
      FAIRSHARE_CGROUP_ROOT: /host/cgroup
      FAIRSHARE_DRAIN_SECONDS: 30
    # The drain, the cancel grace of 10 s, and 50 s for a slow kill and the last reports.
    stop_grace_period: 90s
    volumes:
      - *engine-socket
      - /sys/fs/cgroup:/host/cgroup:ro
      - agent-tls:/etc/fairshare/agent:ro
      - agent-lock:/tmp
    networks: [services, outside]
    # Compose stops them in the opposite order, so a dispatcher is there to take the jobs back.
    depends_on: [dispatcher, sweeper]

  # Removes the agent's jobs if its container dies, which takes its watchdog along.
  sweeper:
    <<: [*task, *engine-user]
    command: [fairshare-sweeper]
    restart: unless-stopped
    volumes:
      - *engine-socket
      - agent-lock:/tmp
    network_mode: none

networks:
  database:
    internal: true
  services:
    internal: true
  # For the published port, webhooks and `prepare_url`.
  outside:

volumes:
  postgres:
  ca:
  dispatcher-tls:
  agent-tls:
  agent-lock:
