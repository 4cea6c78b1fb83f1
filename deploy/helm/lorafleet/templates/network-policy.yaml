{{- /* Who may reach each role. Pods may dial out, for DNS and Hugging Face. */ -}}
{{- if .Values.networkPolicy.enabled }}
{{- range $role := list "gateway" "scheduler" "worker" }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "lorafleet.metadata" (dict "root" $ "suffix" (printf "-%s" $role)) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "lorafleet.roleSelector" (dict "root" $ "role" $role) | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 9464}]
      {{- with $.Values.networkPolicy.scrapers }}
      from: {{ toJson . }}
      {{- end }}
    {{- if eq $role "gateway" }}
    - ports: [{port: 8000}]
      {{- with $.Values.networkPolicy.clients }}
      from: {{ toJson . }}
      {{- end }}
    {{- else if eq $role "scheduler" }}
    - ports: [{port: 7000}]
      from:
        - podSelector:
            matchLabels: {{- include "lorafleet.selector" $ | nindent 14 }}
    {{- else if gt (int $.Values.worker.nodes) 1 }}
    # Collectives choose their own ports.
    - from:
        - podSelector:
            matchLabels: {{- include "lorafleet.roleSelector" (dict "root" $ "role" $role) | nindent 14 }}
    {{- end }}
{{- end }}
{{- end }}
