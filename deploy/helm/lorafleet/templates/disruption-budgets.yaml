{{- /* The scheduler has none: a budget for one pod either allows everything or blocks its node's drain. */ -}}
{{- if .Values.disruptionBudgets.enabled }}
{{- range $role := list "gateway" "worker" }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "lorafleet.metadata" (dict "root" $ "suffix" (printf "-%s" $role)) | nindent 2 }}
spec:
  maxUnavailable: {{ $.Values.disruptionBudgets.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "lorafleet.roleSelector" (dict "root" $ "role" $role) | nindent 6 }}
{{- end }}
{{- end }}
