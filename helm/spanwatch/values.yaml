# pool: a Deployment behind a Service.
# sidecar: no workload. A parent chart puts spanwatch into its own pod, with the spanwatch.sidecar.* templates.
mode: pool

# The name of the release's objects. Default: RELEASE-spanwatch.
fullnameOverride: ""

image:
  # No image is published. Build deploy/Dockerfile, push it, and name it here.
  repository: spanwatch
  # Default: the chart's appVersion.
  tag: ""
  # sha256:..., which pins the image whatever the tag.
  digest: ""
  pullPolicy: IfNotPresent

# The server's settings file. docs/reference.md lists its keys.
# Running pods follow a change to the models, the shadow, the routes, default_policy or a capture rate.
# A change to any other key replaces the pods. Unless they are set here, the chart chooses:
#   listen                  0.0.0.0:50051 in a pool, unix:/run/spanwatch/grpc.sock in a sidecar
#   http_listen             0.0.0.0:9090
#   http_api                false, unless service.httpPort is set
#   admin_listen            "off", or 127.0.0.1:50052 with capture.enabled
#   log_format              json
#   drain_delay_seconds     5 in a pool, 0 in a sidecar
#   drain_seconds           25
#   max_connection_seconds  300 in a pool, so that new replicas get calls
#   threads                 the CPU limit, or else the CPU request, rounded up
settings: {}
  # dtype: int8
  # models:
  #   - name: general
  #     source: multilingual-chat

# For the default model and cache_mib on a CPU. docs/production.md derives them.
# There is no CPU limit, since throttling would stall every stream in a forward pass.
resources:
  requests:
    cpu: 2
    memory: 4.5Gi
  limits:
    memory: 6Gi

# A writable Hugging Face cache. Without it, only Hub models that are in the image can load.
modelCache:
  enabled: true
  # A PersistentVolumeClaim that all replicas can mount. Default: an emptyDir in each pod.
  existingClaim: ""
  # Of the emptyDir. A pod that passes it is evicted.
  sizeLimit: 10Gi

# A volume for captured answers, which hold users' text. Set the capture rates in `settings`.
capture:
  enabled: false
  # A PersistentVolumeClaim, for one replica. Default: an emptyDir, whose labels go with its pod.
  existingClaim: ""
  # Of the emptyDir. Keep it above settings.capture_mib, which is 1024 by default.
  sizeLimit: 2Gi

# The chart makes no Secrets. A rotated one needs no restart.
tls:
  # A Secret with tls.crt and tls.key, for NAME.NAMESPACE.svc. The test and the ServiceMonitor trust its ca.crt.
  secretName: ""
auth:
  # The bearer token that calls must bring.
  token:
    secretName: ""
    key: token
  # The authority that must have signed a caller's certificate.
  clientCA:
    secretName: ""
    key: ca.crt

# Such as HF_TOKEN from a Secret. The server's own settings belong in `settings`.
extraEnv: []
# Such as a volume of model folders.
extraVolumes: []
extraVolumeMounts: []

# Enough by itself for the `restricted` level, so that a sidecar asks nothing of its pod.
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities:
    drop: [ALL]
  seccompProfile:
    type: RuntimeDefault

probes:
  # Allows 10 minutes to download, load and warm the models.
  startup:
    periodSeconds: 2
    timeoutSeconds: 2
    failureThreshold: 300
  readiness:
    periodSeconds: 5
    timeoutSeconds: 3
    failureThreshold: 2
  liveness:
    periodSeconds: 10
    timeoutSeconds: 5
    failureThreshold: 3

# This and the next need the Prometheus Operator. Their labels are those that your Prometheus selects by.
serviceMonitor:
  enabled: false
  labels: {}
  # Default: that of your Prometheus.
  interval: ""
  # Replaces the one that follows from tls.secretName.
  tlsConfig: {}

# The alerts cover every release that a Prometheus scrapes, so enable them in one.
prometheusRule:
  enabled: false
  labels: {}

# A ConfigMap for Grafana's dashboard loader.
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"
  annotations: {}

# All that follows applies only to a pool.

# Ignored under autoscaling.
replicaCount: 2

autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 8
  metrics:
    - type: Resource
      resource:
        name: cpu
        target:
          type: Utilization
          averageUtilization: 70
  behavior: {}

# An old pod goes only once its replacement is warm.
strategy:
  type: RollingUpdate
  rollingUpdate:
    maxSurge: 25%
    maxUnavailable: 0

# Made only if there can be more than one replica.
podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

service:
  type: ClusterIP
  port: 50051
  # Also serves the HTTP API, the playground and /metrics to clients, on this port. 0: no.
  httpPort: 0
  annotations: {}
  # Adds NAME-headless, which resolves to every ready pod, for clients that balance each call.
  headless: false

# clients and scrapers are lists of NetworkPolicy peers. An empty list admits nobody.
networkPolicy:
  enabled: true
  # Who may call gRPC. Default: the release's namespace.
  clients:
    - podSelector: {}
  # Who may reach the HTTP port. Default: Prometheus, in any namespace.
  scrapers:
    - namespaceSelector: {}
      podSelector:
        matchLabels:
          app.kubernetes.io/name: prometheus
  egress:
    # Allows only `rules`. The default model needs none; a Hub model needs DNS and HTTPS.
    restricted: false
    rules: []

# spanwatch never calls the Kubernetes API, so no token is mounted.
serviceAccount:
  create: true
  # Default: the release's name if the account is created, and otherwise `default`.
  name: ""
  annotations: {}

podSecurityContext:
  runAsNonRoot: true
  # Makes a claimed volume writable.
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile:
    type: RuntimeDefault

imagePullSecrets: []
podLabels: {}
podAnnotations: {}
priorityClassName: ""
runtimeClassName: ""
nodeSelector:
  kubernetes.io/os: linux
  kubernetes.io/arch: amd64
tolerations: []
affinity: {}
# One without a labelSelector gets the pool's own.
topologySpreadConstraints:
  - topologyKey: kubernetes.io/hostname
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway

# The pod of `helm test`.
test:
  # A Secret with the ca.crt to trust, and under auth.clientCA a client's tls.crt and tls.key.
  # Default: only the ca.crt of tls.secretName.
  tlsSecretName: ""
  resources:
    requests:
      cpu: 100m
      memory: 256Mi
    limits:
      memory: 512Mi
