{{- /* The claim at /models that all pods share. */ -}}
{{- with .Values.modelCache.claim }}
{{- if .enabled }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {{- include "lorafleet.metadata" (dict "root" $ "suffix" "-models") | nindent 2 }}
spec:
  accessModes: [{{ .accessMode }}]
  {{- with .storageClass }}
  storageClassName: {{ . | quote }}
  {{- end }}
  resources:
    requests: {storage: {{ .size }}}
{{- end }}
{{- end }}
