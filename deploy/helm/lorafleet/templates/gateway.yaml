{{- /* The gateways, their Service and the operator's key. */ -}}
{{- define "lorafleet.gateway" -}}
{{- $name := include "lorafleet.name" . -}}
args:
  - --scheduler=tcp://{{ $name }}-scheduler:7000
  - --port=8000
  {{- if and .Values.autoscaling.enabled (not .Values.autoscaling.minReplicas) }}
  - --unavailable-timeout-ms={{ mul .Values.autoscaling.coldStartSeconds 1000 }}
  {{- end }}
  {{- if .Values.apiKeys.secret }}
  - --api-keys=/keys/api/keys.toml
# A mount without subPath follows the Secret, and gateways reread the file.
volumeMounts:
  - {name: api-keys, mountPath: /keys/api, readOnly: true}
volumes:
  - name: api-keys
    secret:
      secretName: {{ .Values.apiKeys.secret | quote }}
      defaultMode: 288  # 0440
      items: [{key: keys.toml, path: keys.toml}]
  {{- else }}
env:
  - name: LORAFLEET_API_KEY
    valueFrom:
      secretKeyRef: {name: {{ $name }}-operator, key: key}
# A new key restarts the gateways.
annotations:
  checksum/operator-key: {{ sha256sum .Values.apiKeys.operatorKey | trunc 8 | quote }}
  {{- end }}
ports:
  - {name: http, containerPort: 8000}
# Not /ready, which waits for a replica: with none, the request that would start one could reach no gateway.
readiness: {path: /health, port: http}
# Services go on sending requests for a moment after a pod is told to stop.
lifecycle:
  preStop:
    exec: {command: [sleep, "5"]}
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "lorafleet.roleSelector" (dict "root" . "role" "gateway") | nindent 8 }}
{{- end }}
{{- $gateway := dict "root" . "role" "gateway" -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "lorafleet.metadata" (dict "root" . "suffix" "-gateway") | nindent 2 }}
spec:
  replicas: {{ .Values.gateway.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- include "lorafleet.roleSelector" $gateway | nindent 6 }}
  template: {{- include "lorafleet.pod" $gateway | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata: {{- include "lorafleet.metadata" (dict "root" . "suffix" "") | nindent 2 }}
  {{- with .Values.gateway.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.gateway.service.type }}
  selector: {{- include "lorafleet.roleSelector" $gateway | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.gateway.service.port }}, targetPort: http}
{{- if not .Values.apiKeys.secret }}
{{- $installed := lookup "v1" "Secret" .Release.Namespace (printf "%s-operator" (include "lorafleet.name" .)) }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "lorafleet.metadata" (dict "root" . "suffix" "-operator") | nindent 2 }}
data:
  key: {{ b64enc .Values.apiKeys.operatorKey | default (dig "data" "key" "" $installed) | default (printf "sk-%s" (randAlphaNum 40) | b64enc) | quote }}
{{- end }}
