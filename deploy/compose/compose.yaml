# A cluster on one machine, with Prometheus and Grafana. See docs/operating.md.
name: lorafleet

x-settings: &settings
  LORAFLEET_MODEL: ${MODEL:-HuggingFaceTB/SmolLM2-135M-Instruct}
  LORAFLEET_SCHEDULER: tcp://scheduler:7000
  LORAFLEET_LINK_KEYS: /keys
  LORAFLEET_METRICS_PORT: "9464"
  HF_TOKEN: ${HF_TOKEN:-}

x-role: &role
  image: lorafleet:0.1.0-cpu
  pull_policy: never
  environment: *settings
  depends_on:
    keys: {condition: service_completed_successfully}
  volumes: ["keys:/keys:ro", "models:/models"]
  restart: unless-stopped
  stop_grace_period: 45s
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  healthcheck:
    test: [CMD, curl, --fail, --silent, "http://127.0.0.1:9464/ready"]
    interval: 5s
    start_period: 30m

services:
  # Builds the image, and writes the links' keys once.
  keys:
    image: lorafleet:0.1.0-cpu
    pull_policy: build
    build: {context: ../.., dockerfile: deploy/docker/cpu.Dockerfile}
    entrypoint: [sh, -c, "test -f /keys/peer.secret || lorafleet keys /keys"]
    volumes: ["keys:/keys"]

  scheduler:
    <<: *role
    command: [scheduler, "--listen=tcp://0.0.0.0:7000"]
    volumes: ["keys:/keys:ro", "models:/models", "data:/data"]

  gateway:
    <<: *role
    command: [gateway]
    environment:
      <<: *settings
      LORAFLEET_API_KEY: ${LORAFLEET_API_KEY:?choose the key that clients will send}
    ports: ["127.0.0.1:8000:8000"]

  worker:
    <<: *role
    command: [worker]

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../../monitoring/rules:/etc/prometheus/rules:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:11.6.0
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?choose a password for the user admin}
    volumes:
      - ./grafana/datasource.yml:/etc/grafana/provisioning/datasources/lorafleet.yml:ro
      - ./grafana/dashboards.yml:/etc/grafana/provisioning/dashboards/lorafleet.yml:ro
      - ../../monitoring/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    ports: ["127.0.0.1:3000:3000"]

volumes:
  data:
  grafana:
  keys:
  models:
  prometheus:
