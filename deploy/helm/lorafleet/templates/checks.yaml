{{- /* Refuses values that the schema cannot judge, or not in plain words. */ -}}
{{- with .Values }}
{{- if not .model.name }}
{{- fail "Set model.name to a Hugging Face id, or to a folder under /models." }}
{{- end }}
{{- if eq (empty .linkKeys.secret) (not .linkKeys.insecure) }}
{{- fail "Run `lorafleet keys link-keys` and `kubectl create secret generic link-keys --from-file link-keys`, and set linkKeys.secret=link-keys. Or, for plain links, set linkKeys.insecure=true in its place." }}
{{- end }}
{{- if and .apiKeys.secret .apiKeys.operatorKey }}
{{- fail "Set apiKeys.secret or apiKeys.operatorKey, not both: the file can hold an operator's key too." }}
{{- end }}
{{- if and .modelCache.claim.enabled .modelCache.volume }}
{{- fail "Set modelCache.claim.enabled or modelCache.volume, not both." }}
{{- end }}
{{- if and .autoscaling.enabled (not .autoscaling.prometheusUrl) }}
{{- fail "Autoscaling needs autoscaling.prometheusUrl, where KEDA reads lorafleet_desired_replicas." }}
{{- end }}
{{- if gt (int .autoscaling.minReplicas) (int .autoscaling.maxReplicas) }}
{{- fail "autoscaling.minReplicas is above autoscaling.maxReplicas." }}
{{- end }}
{{- if and .worker.rdma.enabled (not .worker.gpus) }}
{{- fail "worker.rdma is for NCCL, so it needs worker.gpus." }}
{{- end }}
{{- end }}
