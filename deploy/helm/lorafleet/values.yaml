# docs/kubernetes.md explains the choices. Only model.name and linkKeys must be set.

fullnameOverride: ""

model:
  name: ""  # A Hugging Face id, or a folder under /models.
  revision: main  # Pin a commit, so that pods that start on different days agree.
  tokenSecret: ""  # A Secret whose key `token` is Hugging Face's, for a gated model.

# What every pod has at /models. With neither setting, each pod downloads what it needs again.
modelCache:
  claim:
    enabled: false  # One claim that all pods share.
    size: 100Gi
    storageClass: ""
    accessMode: ReadWriteMany
  volume: {}  # Or any volume source, such as {persistentVolumeClaim: {claimName: models}}.

image:
  repository: lorafleet
  cpuTag: ""  # VERSION-cpu by default.
  cudaTag: ""  # VERSION-cuda by default; for workers with GPUs.
  pullPolicy: IfNotPresent
  pullSecrets: []  # Names.

linkKeys:
  secret: ""  # A Secret with the four files of `lorafleet keys`.
  insecure: false  # Or plain links, which only the network policy guards.

# With neither setting, the chart draws an operator's key, and keeps it through upgrades.
apiKeys:
  secret: ""  # A Secret whose key `keys.toml` lists keys and tenants.
  operatorKey: ""  # Or one key.

# Flags for all roles, without their dashes; each role has its own `settings` too. A list repeats the flag.
settings:
  log-format: json

drainSeconds: 30  # How long a pod that is told to stop may take to finish or move its requests.
startupSeconds: 1800  # How long a pod may take to download and load the model.

# These, and the keys from `settings` down in each role, have Kubernetes' own forms.
serviceAccountName: ""
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
env: []

gateway:
  replicas: 2
  service:
    type: ClusterIP
    port: 8000
    annotations: {}
  settings: {}
  resources:
    requests: {cpu: 500m, memory: 512Mi}
  env: []
  volumes: []
  volumeMounts: []
  podAnnotations: {}
  podLabels: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""

scheduler:
  storage:
    size: 100Gi
    storageClass: ""
    existingClaim: ""
  settings: {}
  resources:
    requests: {cpu: "1", memory: 1Gi}
  env: []
  volumes: []
  volumeMounts: []
  podAnnotations: {}
  podLabels: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""

worker:
  replicas: 1  # Unused with autoscaling.
  nodes: 1  # Pods in a replica; above 1, a LeaderWorkerSet runs them.
  gpus: 1  # For each pod, with a rank on each; 0 runs one rank on the CPU.
  gpuResource: nvidia.com/gpu
  runtimeClassName: ""
  rollingUpdate: {maxUnavailable: 1, maxSurge: 0}  # A surge needs spare GPUs.
  sharedMemory: 2Gi  # /dev/shm, with more than one rank.
  nccl:  # Variables, with more than one GPU in a replica.
    NCCL_DEBUG: WARN
  rdma:
    enabled: false
    resource: rdma/hca_shared_devices_a  # As the cluster's device plugin names it.
    count: 1
    networks: ""  # Multus's secondary networks, if the adapters need them.
    ipcLock: false  # Runs as root with IPC_LOCK alone, for nodes whose runtime limits locked memory.
  settings: {}
  resources:
    requests: {cpu: "2", memory: 8Gi}
  env: []
  volumes: []
  volumeMounts: []
  podAnnotations: {}
  podLabels: {}
  nodeSelector: {}
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  affinity: {}
  priorityClassName: ""

# Needs KEDA, and a Prometheus that scrapes the scheduler with the ServiceMonitor's labels.
autoscaling:
  enabled: false
  minReplicas: 0
  maxReplicas: 4
  prometheusUrl: ""
  authenticationRef: ""  # A TriggerAuthentication, with authModes in triggerMetadata.
  triggerMetadata: {}
  pollingSeconds: 5
  coldStartSeconds: 900  # How long a request waits for the first replica.

networkPolicy:
  enabled: true
  # Lists of peers, as in a NetworkPolicy's `from`. An empty one admits all.
  clients: []
  scrapers: []

disruptionBudgets:
  enabled: true
  maxUnavailable: 1

monitoring:
  serviceMonitor:  # Needs the Prometheus Operator, as `rules` does.
    enabled: false
    interval: 15s
  rules:
    enabled: false
  labels: {}  # On both, for your Prometheus to select them by.
  dashboards:
    enabled: false
    labels: {grafana_dashboard: "1"}  # What Grafana's sidecar looks for.
