{{/* Names and labels. Those of a role take (dict "root" $ "role" ROLE). */}}

{{/* Short enough for the suffixes of roles, groups, pods and revisions to fit 63 characters. */}}
{{- define "lorafleet.name" -}}
{{- $name := ternary .Release.Name (printf "%s-lorafleet" .Release.Name) (contains "lorafleet" .Release.Name) -}}
{{- $name = .Values.fullnameOverride | default $name | replace "." "-" -}}
{{- if gt (len $name) 40 -}}
{{- $name = printf "%s-%s" (trunc 33 $name | trimSuffix "-") (sha256sum $name | trunc 6) -}}
{{- end -}}
{{- $name -}}
{{- end }}

{{- define "lorafleet.selector" -}}
app.kubernetes.io/name: lorafleet
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "lorafleet.roleSelector" -}}
{{ include "lorafleet.selector" .root }}
app.kubernetes.io/component: {{ .role }}
{{- end }}

{{/* Takes "suffix", and optionally more "labels". */}}
{{- define "lorafleet.metadata" -}}
name: {{ include "lorafleet.name" .root }}{{ .suffix }}
namespace: {{ .root.Release.Namespace | quote }}
labels:
  {{- include "lorafleet.selector" .root | nindent 2 }}
  app.kubernetes.io/version: {{ .root.Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .root.Release.Service }}
  {{- with .labels }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{- define "lorafleet.workerKind" -}}
{{- if gt (int .Values.worker.nodes) 1 -}}
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
{{- else -}}
apiVersion: apps/v1
kind: Deployment
{{- end -}}
{{- end }}

{{/* The label by which rules, dashboards and KEDA tell this release's series from another's. */}}
{{- define "lorafleet.fleet" -}}
{{ .Release.Namespace }}/{{ .Release.Name }}
{{- end }}
