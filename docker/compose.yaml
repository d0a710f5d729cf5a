# The service in front of an S3 server that holds examples/checkpoints.
#   CKPTLENS_TOKEN=... docker compose -f docker/compose.yaml up --build
name: ckptlens

# The S3 server publishes no port, so these keys open nothing outside this project's network.
x-s3-keys: &s3-keys
  AWS_ACCESS_KEY_ID: example
  AWS_SECRET_ACCESS_KEY: example-secret

x-s3-client: &s3-client
  <<: *s3-keys
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_DEFAULT_REGION: us-east-1

x-ckptlens: &ckptlens
  build:
    context: ..
    dockerfile: docker/Dockerfile
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  s3:
    image: chrislusf/seaweedfs:4.18
    # Only the S3 port checks keys, so the others stay on the container's loopback.
    command:
      - server
      - -s3
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -s3.ip.bind=0.0.0.0
      - -s3.port.iceberg=0
      - -master.peers=none
      - -master.telemetry=false
      - -master.volumePreallocate=false
      - -volume.max=32
    environment: *s3-keys
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]
      interval: 2s
      retries: 60

  seed:
    <<: *ckptlens
    entrypoint: [sh, -ec]
    command:
      - |
        ckptlens fs mkdir --parents s3://checkpoints
        ckptlens fs cp --recursive '/examples/*' s3://checkpoints/
    environment: *s3-client
    volumes: ["../examples/checkpoints:/examples:ro"]
    healthcheck:
      disable: true
    depends_on:
      s3:
        condition: service_healthy

  ckptlens:
    <<: *ckptlens
    command: [serve, --mount, "models=s3://checkpoints"]
    environment:
      <<: *s3-client
      CKPTLENS_TOKEN: ${CKPTLENS_TOKEN:?Choose the token that the page and the API will ask for}
    ports: ["127.0.0.1:${PORT:-8000}:8000"]
    # Longer than the 20 s that the service gives to requests under way.
    stop_grace_period: 25s
    depends_on:
      seed:
        condition: service_completed_successfully
