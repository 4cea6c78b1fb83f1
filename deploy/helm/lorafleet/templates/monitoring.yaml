{{- /* Scraping, rules and dashboards. rules/ and dashboards/ are links into monitoring/, which `helm package` follows. */ -}}
{{- $monitoring := .Values.monitoring -}}
apiVersion: v1
kind: Service
metadata: {{- include "lorafleet.metadata" (dict "root" . "suffix" "-metrics" "labels" (dict "app.kubernetes.io/component" "metrics")) | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "lorafleet.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: 9464, targetPort: metrics}
{{- if $monitoring.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "lorafleet.metadata" (dict "root" . "suffix" "" "labels" $monitoring.labels) | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "lorafleet.roleSelector" (dict "root" . "role" "metrics") | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ $monitoring.serviceMonitor.interval }}
      relabelings:
        - {action: replace, targetLabel: fleet, replacement: {{ include "lorafleet.fleet" . | quote }}}
        - {action: replace, targetLabel: role, sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_component]}
{{- end }}
{{- if $monitoring.rules.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "lorafleet.metadata" (dict "root" . "suffix" "" "labels" $monitoring.labels) | nindent 2 }}
spec:
  groups:
    {{- range $path, $_ := .Files.Glob "rules/*.yml" }}
    {{- ($.Files.Get $path | fromYaml).groups | required (printf "%s has no groups" $path) | toYaml | nindent 4 }}
    {{- else }}
    {{- fail "The chart's rules/ is empty: use it in a checkout with symbolic links, or as `helm package` writes it." }}
    {{- end }}
{{- end }}
{{- if $monitoring.dashboards.enabled }}
{{- /* One each, since `kubectl apply` keeps a copy in an annotation of at most 256 KiB. */}}
{{- range $path, $_ := .Files.Glob "dashboards/*.json" }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "lorafleet.metadata" (dict "root" $ "suffix" (printf "-dashboard-%s" (base $path | trimSuffix ".json")) "labels" $monitoring.dashboards.labels) | nindent 2 }}
data:
  lorafleet-{{ base $path }}: {{ $.Files.Get $path | toJson }}
{{- else }}
{{- fail "The chart's dashboards/ is empty: use it in a checkout with symbolic links, or as `helm package` writes it." }}
{{- end }}
{{- end }}
