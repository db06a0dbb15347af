image:
  # Required: where you pushed the image that the project's Dockerfile builds.
  repository: ""
  tag: "" # Default: the chart's appVersion.
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Ignored under autoscaling.
replicaCount: 2

gpu:
  # Each pod takes one. When false, pods run the CPU kernels: use the image's `cpu` target.
  enabled: true
  resource: nvidia.com/gpu
runtimeClassName: ""

# Codecs and copies, not kernels, set a GPU pod's speed, so it needs cores. It runs a thread for
# each requested core, and sizes its budget for bytes in flight from the memory limit.
# Kubernetes kills the whole container if it passes that limit, so keep one, and request all of it.
resources:
  requests:
    cpu: 4
    memory: 16Gi
  limits:
    memory: 16Gi

# The server's settings by name, as in `max_body_bytes: 256MiB`. A GPU pod gets `backend: triton`
# unless it is set here, so that it fails, and does not crawl, if its kernels cannot run.
settings:
  # How long a stopping pod may take over the work that it has accepted.
  drain_seconds: 30
  # How soon gRPC clients are asked to connect again, which is when they learn of new pods.
  grpc_connection_seconds: 60
extraEnv: []

apiKeys:
  # A Secret that holds keys, one to a line. Without it, anyone who reaches a pod may use it.
  secretName: ""
  secretKey: api-keys

tls:
  # A kubernetes.io/tls Secret. It covers both ports.
  secretName: ""

# The longest that a pod may take to compile and check its kernels.
startupSeconds: 600
# How long a stopping pod still takes new work, while balancers learn that it is going.
stopDelaySeconds: 10

service:
  type: ClusterIP
  httpPort: 8000
  grpcPort: 50051
  annotations: {}

# Without `maxUnavailable`, an update would wait for ever in a cluster that has no spare GPU.
rollingUpdate:
  maxSurge: 1
  maxUnavailable: 1

podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

autoscaling:
  # Needs Prometheus to scrape the pods, and prometheus-adapter with ../prometheus-adapter.yaml.
  enabled: false
  minReplicas: 2
  maxReplicas: 8
  # The mean wait for a worker.
  queueMilliseconds: 50
  # A pod whose cores are busy with codecs starves its GPU, and its queue stays short. 0 is off.
  cpuPercent: 80
  scaleDownDelaySeconds: 600

serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}
  # With TLS, how Prometheus is to verify a pod, which it calls by address: `ca` and `serverName`.
  tlsConfig: {}

# A volume source for compiled kernels. The default is an emptyDir, so each new pod compiles its own.
cacheVolume: {}

# These meet the `restricted` Pod Security Standard.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
