# spanwatch with its dashboard and alerts, on one machine. Nothing asks for a password, so every
# port stays on loopback.
name: spanwatch

x-confined: &confined
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  spanwatch:
    <<: *confined
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    platform: linux/amd64
    read_only: true
    # Docker's default of 10 seconds would cut the drain short.
    stop_grace_period: 30s
    ports:
      - 127.0.0.1:50051:50051
      - 127.0.0.1:9090:9090

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    read_only: true
    ports:
      - 127.0.0.1:9091:9090
    volumes:
      - ./prometheus/prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ./prometheus/alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - prometheus:/prometheus

  grafana:
    <<: *confined
    image: grafana/grafana:12.1.0
    environment:
      # Visitors may look, and there is no admin account with a well-known password.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    ports:
      - 127.0.0.1:3000:3000
    volumes:
      - ./grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./grafana/dashboard.json:/etc/grafana/dashboards/spanwatch.json:ro

volumes:
  prometheus:
