# POSTGRES_PASSWORD=$(openssl rand -hex 16) docker compose up --build --scale worker=4
name: bnnverify

x-bnnverify: &bnnverify
  build: .
  restart: unless-stopped
  stop_grace_period: 20s
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on:
    database:
      condition: service_healthy
  environment:
    BNNVERIFY_DATABASE_URL: postgresql://bnnverify@database/bnnverify
    PGPASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
    BNNVERIFY_TOKEN: ${BNNVERIFY_TOKEN:-}

services:
  database:
    image: docker.io/library/postgres:15-bookworm
    restart: unless-stopped
    environment:
      POSTGRES_USER: bnnverify
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=bnnverify]
      interval: 2s
      retries: 30

  api:
    <<: *bnnverify
    command: [serve, --threads, "1"]
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["data:/data"]  # Holds only the generated token.

  worker:
    <<: *bnnverify
    command: [worker, --threads, "${WORKER_THREADS:-1}"]
    healthcheck:
      disable: true  # A worker has no port. The others recover its jobs if it stops.
    deploy:
      replicas: 2

volumes:
  database:
  data:
