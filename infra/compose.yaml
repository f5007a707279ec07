# Ray, MLflow on PostgreSQL, and S3, on one machine. Ports are published on 127.0.0.1 only.
# The four secrets come from your shell: see docs/clusters.md.
name: pdeloom

x-s3-client: &s3-client
  AWS_ACCESS_KEY_ID: ${AWS_ACCESS_KEY_ID:?choose a key for the local S3 server}
  AWS_SECRET_ACCESS_KEY: ${AWS_SECRET_ACCESS_KEY:?choose a secret for the local S3 server}
  AWS_DEFAULT_REGION: us-east-1
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_EC2_METADATA_DISABLED: "true"

# The service `bucket` builds it for all: several builds of one tag can collide.
x-image: &image
  image: pdeloom:${TORCH_BUILD:-cpu}
  pull_policy: never

x-ray: &ray
  <<: *image
  init: true
  restart: unless-stopped
  shm_size: 2gb
  environment:
    <<: *s3-client
    RAY_AUTH_MODE: token
    RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?choose a token for Ray}
    MLFLOW_TRACKING_URI: http://mlflow:5000
    PDELOOM_STORAGE: s3://pdeloom

services:
  s3:
    image: chrislusf/seaweedfs:4.18
    command: server -s3 -dir=/data -volume.max=0 -master.volumeSizeLimitMB=1024 -master.telemetry=false
    restart: unless-stopped
    environment:
      AWS_ACCESS_KEY_ID: ${AWS_ACCESS_KEY_ID:?}
      AWS_SECRET_ACCESS_KEY: ${AWS_SECRET_ACCESS_KEY:?}
    ports: ["127.0.0.1:8333:8333"]
    volumes: ["s3:/data"]

  bucket:
    <<: *image
    pull_policy: build
    build:
      context: ..
      dockerfile: infra/Dockerfile
      args:
        TORCH_BUILD: ${TORCH_BUILD:-cpu}
    command:
      - python
      - -c
      - import s3fs; fs = s3fs.S3FileSystem(); fs.exists('pdeloom') or fs.mkdir('pdeloom')
    restart: on-failure
    environment: *s3-client
    depends_on: [s3]

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: mlflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for PostgreSQL}
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=mlflow]
      interval: 5s
    volumes: ["postgres:/var/lib/postgresql/data"]

  mlflow:
    <<: *image
    command: >-
      mlflow server --host 0.0.0.0 --port 5000 --workers 2
      --backend-store-uri postgresql+psycopg://mlflow@postgres/mlflow
      --artifacts-destination s3://pdeloom/artifacts
    restart: unless-stopped
    environment:
      <<: *s3-client
      PGPASSWORD: ${POSTGRES_PASSWORD:?}
      MLFLOW_SERVER_ALLOWED_HOSTS: mlflow:5000,localhost:5000,127.0.0.1:5000
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    ports: ["127.0.0.1:5000:5000"]
    depends_on:
      postgres: {condition: service_healthy}
      bucket: {condition: service_completed_successfully}

  ray-head:
    <<: *ray
    command: ray start --head --block --num-cpus=0 --dashboard-host=0.0.0.0 --disable-usage-stats
    ports: ["127.0.0.1:8265:8265"]
    # Records that MLflow has not yet taken wait here.
    volumes: ["head:/home/pdeloom"]
    depends_on: [mlflow]

  ray-worker:
    <<: *ray
    command: ray start --address=ray-head:6379 --block
    depends_on: [ray-head]

volumes:
  s3:
  postgres:
  head:
