# A fleet on one machine. docs/guides/deploying.md says how to start it.
name: okstra

x-redis-url: &redis-url
  OKSTRA_WORKERS_REDIS_URL: redis://:${REDIS_PASSWORD:?put the output of openssl rand -hex 24 in .env}@server:6379/0

x-store-url: &store-url
  OKSTRA_WORKERS_STORE_URL: s3://okstra:${STORE_PASSWORD:?put the output of openssl rand -hex 24 in .env}@okstra?endpoint=http://store:8333

x-okstra: &okstra
  build: .
  init: true
  restart: unless-stopped
  # Gates need neither: they run under Landlock.
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on:
    server: {condition: service_healthy}
    store: {condition: service_healthy}

services:
  server:
    image: valkey/valkey:9.1.0
    user: valkey
    restart: unless-stopped
    # The password goes in on stdin, to stay out of the list of processes.
    command:
      - sh
      - -c
      - |
        case "$$REDISCLI_AUTH" in *[!A-Za-z0-9._~-]*)
          echo "REDIS_PASSWORD goes into a URL: use only letters, digits and ._~-" >&2; exit 2
        esac
        exec valkey-server /etc/okstra/valkey.conf --dir /data --bind 0.0.0.0 --port 6379 - <<END
        requirepass $$REDISCLI_AUTH
        END
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?put the output of openssl rand -hex 24 in .env}
    ports: ["127.0.0.1:6379:6379"]
    volumes:
      - ./config/valkey.conf:/etc/okstra/valkey.conf:ro
      - ledger:/data
    healthcheck:
      test: [CMD-SHELL, "valkey-cli -p 6379 ping | grep -q PONG"]
      interval: 5s
      start_period: 5m

  store:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    entrypoint: []
    # Only S3 asks for a key, so its other parts stay on the container's loopback.
    command:
      - weed
      - server
      - -dir=/data
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -master.peers=none
      - -master.telemetry=false
      - -master.volumeSizeLimitMB=1024
      - -volume.max=0
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port=8333
      - -s3.port.iceberg=0
    environment:
      AWS_ACCESS_KEY_ID: okstra
      AWS_SECRET_ACCESS_KEY: ${STORE_PASSWORD:?put the output of openssl rand -hex 24 in .env}
    ports: ["127.0.0.1:8333:8333"]
    volumes:
      - store:/data
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]
      interval: 5s
      start_period: 1m

  worker:
    <<: *okstra
    command: [okstra-workers, worker, --slots, "${WORKER_SLOTS:-4}"]
    environment:
      <<: [*redis-url, *store-url]
      OKSTRA_WORKERS_CONFIG: /etc/okstra/okstra.toml
    # API keys, for models that name them in pass_env.
    env_file:
      - {path: keys.env, required: false}
    volumes:
      - ${WORKER_CONFIG:-./config/okstra.toml}:/etc/okstra/okstra.toml:ro
      # The workers share the spool, so any of them delivers what a dead one left.
      - state:/var/lib/okstra-workers
      - logins:/home/okstra
    # Longer than the longest timeout_seconds of any model, so that a drain can finish.
    stop_grace_period: 125m
    healthcheck:
      test: [CMD-SHELL, 'okstra-workers workers --json | grep -q "\"host\": *\"$$HOSTNAME\""']
      interval: 30s
      start_period: 30s

  api:
    <<: *okstra
    command: [okstra-workers, serve, --host, 0.0.0.0, --port, "8000"]
    environment:
      <<: [*redis-url, *store-url]
      OKSTRA_WORKERS_CONFIG: /etc/okstra/okstra.toml
    # Bearer tokens, for those of [api.tokens] that name a token_env.
    env_file:
      - {path: tokens.env, required: false}
    ports: ["127.0.0.1:8000:8000"]
    volumes:
      - ${WORKER_CONFIG:-./config/okstra.toml}:/etc/okstra/okstra.toml:ro
    healthcheck:
      test: [CMD, python3, -c, "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/readyz'); assert c.getresponse().status == 200"]
      interval: 30s
      start_period: 30s

  flower:
    <<: *okstra
    command: [okstra-workers, flower, --host, 0.0.0.0, --port, "5555"]
    environment:
      <<: *redis-url
      FLOWER_BASIC_AUTH: admin:${FLOWER_PASSWORD:?put the output of openssl rand -hex 24 in .env}
    ports: ["127.0.0.1:5555:5555"]
    healthcheck:
      test: [CMD, python3, -c, "import http.client as h; c = h.HTTPConnection('127.0.0.1', 5555); c.request('GET', '/healthcheck'); assert c.getresponse().status == 200"]
      interval: 30s
      start_period: 30s

volumes:
  ledger:
  store:
  state:
  logins:
