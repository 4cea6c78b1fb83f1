{{- /* KEDA runs as many replicas as the scheduler asks for. The scheduler has the hysteresis, so KEDA adds little. */ -}}
{{- with .Values.autoscaling }}
{{- if .enabled }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {{- include "lorafleet.metadata" (dict "root" $ "suffix" "-worker") | nindent 2 }}
spec:
  scaleTargetRef:
    {{- include "lorafleet.workerKind" $ | nindent 4 }}
    name: {{ include "lorafleet.name" $ }}-worker
  minReplicaCount: {{ .minReplicas }}
  maxReplicaCount: {{ .maxReplicas }}
  pollingInterval: {{ .pollingSeconds }}
  cooldownPeriod: 30
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown: {stabilizationWindowSeconds: 30}
  triggers:
    - type: prometheus
      metricType: AverageValue
      metadata:
        serverAddress: {{ .prometheusUrl | quote }}
        query: {{ printf "max(lorafleet_desired_replicas{fleet=%q})" (include "lorafleet.fleet" $) | quote }}
        threshold: "1"
        activationThreshold: "0"
        # A missing series is an error, which leaves the workers as they are. By default it would count as 0.
        ignoreNullValues: "false"
        {{- with .triggerMetadata }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with .authenticationRef }}
      authenticationRef: {name: {{ . | quote }}}
      {{- end }}
{{- end }}
{{- end }}
