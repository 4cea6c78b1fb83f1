{{- /* The replicas: a Deployment, or a LeaderWorkerSet if each spans nodes. */ -}}
{{- define "lorafleet.worker" -}}
{{- $worker := .Values.worker }}
{{- $nodes := int $worker.nodes }}
{{- $ranks := mul $nodes (max $worker.gpus 1) -}}
image: {{ ternary "cuda" "cpu" (gt (int $worker.gpus) 0) }}
args:
  - --scheduler=tcp://{{ include "lorafleet.name" . }}-scheduler:7000
  - --device={{ ternary "cuda" "cpu" (gt (int $worker.gpus) 0) }}
  - --tp={{ $ranks }}
  {{- if gt $nodes 1 }}
  - --name={{ include "lorafleet.name" . }}-worker-$(GROUP_INDEX)
  - --group={{ include "lorafleet.name" . }}-worker-$(GROUP_INDEX)
  - --nodes={{ $nodes }}
  - --node-rank=$(NODE_RANK)
  - --group-host=$(POD_IP)
  {{- else }}
  - --name=$(POD_NAME)
  {{- end }}
env:
  {{- $fields := dict "POD_NAME" "metadata.name" }}
  {{- if gt $nodes 1 }}
  {{- $label := "metadata.labels['leaderworkerset.sigs.k8s.io/%s']" }}
  {{- $fields = dict "GROUP_INDEX" (printf $label "group-index") "NODE_RANK" (printf $label "worker-index") "POD_IP" "status.podIP" }}
  {{- end }}
  {{- range $name, $field := $fields }}
  - name: {{ $name }}
    valueFrom:
      fieldRef: {fieldPath: {{ $field | quote }}}
  {{- end }}
  {{- if and $worker.gpus (gt $ranks 1) }}
  {{- range $name, $value := merge (dict) $worker.nccl (dict "NCCL_IB_DISABLE" (ternary "0" "1" $worker.rdma.enabled)) }}
  - {name: {{ $name }}, value: {{ ternary $value (toJson $value) (kindIs "string" $value) | quote }}}
  {{- end }}
  {{- end }}
readiness: {path: /ready, port: metrics}
{{- if $worker.gpus }}
resources:
  limits:
    {{ $worker.gpuResource }}: {{ $worker.gpus }}
    {{- if $worker.rdma.enabled }}
    {{ $worker.rdma.resource }}: {{ $worker.rdma.count }}
    {{- end }}
{{- end }}
{{- if gt $ranks 1 }}
volumeMounts:
  - {name: shared-memory, mountPath: /dev/shm}
volumes:
  - name: shared-memory
    emptyDir: {medium: Memory, sizeLimit: {{ $worker.sharedMemory }}}
{{- end }}
{{- if and $worker.rdma.enabled $worker.rdma.networks }}
annotations:
  k8s.v1.cni.cncf.io/networks: {{ $worker.rdma.networks | quote }}
{{- end }}
{{- if and $worker.rdma.enabled $worker.rdma.ipcLock }}
# An added capability takes effect only for root.
securityContext:
  runAsNonRoot: false
  runAsUser: 0
  capabilities: {add: [IPC_LOCK]}
{{- end }}
{{- end }}
{{- $worker := dict "root" . "role" "worker" -}}
{{ include "lorafleet.workerKind" . }}
metadata: {{- include "lorafleet.metadata" (dict "root" . "suffix" "-worker") | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.worker.replicas }}
  {{- end }}
  {{- if gt (int .Values.worker.nodes) 1 }}
  # The leader is ready only once the others have joined it.
  startupPolicy: LeaderCreated
  rolloutStrategy:
    type: RollingUpdate
    rollingUpdateConfiguration: {{ toJson .Values.worker.rollingUpdate }}
  leaderWorkerTemplate:
    size: {{ .Values.worker.nodes }}
    restartPolicy: RecreateGroupOnPodRestart
    workerTemplate: {{- include "lorafleet.pod" $worker | nindent 6 }}
  {{- else }}
  progressDeadlineSeconds: {{ add .Values.startupSeconds 600 }}
  strategy:
    rollingUpdate: {{ toJson .Values.worker.rollingUpdate }}
  selector:
    matchLabels: {{- include "lorafleet.roleSelector" $worker | nindent 6 }}
  template: {{- include "lorafleet.pod" $worker | nindent 4 }}
  {{- end }}
