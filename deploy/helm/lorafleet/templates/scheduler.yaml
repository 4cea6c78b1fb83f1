{{- /* The one scheduler, its volume and its Service. */ -}}
{{- define "lorafleet.scheduler" -}}
args:
  - --listen=tcp://0.0.0.0:7000
  # A volume's top may hold lost+found, and belongs to root.
  - --data-dir=/data/store
  {{- if .Values.linkKeys.insecure }}
  - --insecure
  {{- end }}
  {{- if .Values.autoscaling.enabled }}
  - --min-replicas={{ .Values.autoscaling.minReplicas }}
  - --max-replicas={{ .Values.autoscaling.maxReplicas }}
  {{- end }}
ports:
  - {name: links, containerPort: 7000}
readiness: {path: /ready, port: metrics}
volumeMounts:
  - {name: data, mountPath: /data}
{{- with .Values.scheduler.storage.existingClaim }}
volumes:
  - name: data
    persistentVolumeClaim: {claimName: {{ . | quote }}}
{{- end }}
{{- end }}
{{- $scheduler := dict "root" . "role" "scheduler" -}}
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "lorafleet.metadata" (dict "root" . "suffix" "-scheduler") | nindent 2 }}
spec:
  replicas: 1
  serviceName: {{ include "lorafleet.name" . }}-metrics
  # With the default, a pod that bad settings keep from starting would block the upgrade that mends them.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "lorafleet.roleSelector" $scheduler | nindent 6 }}
  template: {{- include "lorafleet.pod" $scheduler | nindent 4 }}
  {{- with .Values.scheduler.storage }}
  {{- if not .existingClaim }}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .storageClass }}
        storageClassName: {{ . | quote }}
        {{- end }}
        resources:
          requests: {storage: {{ .size }}}
  {{- end }}
  {{- end }}
---
apiVersion: v1
kind: Service
metadata: {{- include "lorafleet.metadata" (dict "root" . "suffix" "-scheduler") | nindent 2 }}
spec:
  selector: {{- include "lorafleet.roleSelector" $scheduler | nindent 4 }}
  ports:
    - {name: links, port: 7000, targetPort: links}
