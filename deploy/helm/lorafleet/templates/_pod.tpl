{{/* What the roles' pods share. Each role defines lorafleet.ROLE, which gives as YAML what it adds. */}}

{{/* A map of settings as flags. Kubernetes would expand $(NAME) in a value, and print 1e+06 for a large number. */}}
{{- define "lorafleet.flags" -}}
{{- range $name, $values := . }}
{{- range $value := ternary $values (list $values) (kindIs "slice" $values) }}
{{- if not (kindIs "invalid" $value) }}
- {{ printf "--%s=%s" $name (ternary $value (toJson $value) (kindIs "string" $value)) | replace "$" "$$" | toJson }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- define "lorafleet.pod" -}}
{{- $values := .root.Values }}
{{- $role := index $values .role }}
{{- $own := include (printf "lorafleet.%s" .role) .root | fromYaml }}
{{- with $own.Error }}{{ fail . }}{{ end }}
{{- $kind := $own.image | default "cpu" -}}
metadata:
  labels:
    {{- merge (include "lorafleet.roleSelector" . | fromYaml) $role.podLabels | toYaml | nindent 4 }}
  {{- with merge (dict) $role.podAnnotations ($own.annotations | default dict) }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  # A Service named lorafleet would set LORAFLEET_PORT=tcp://... in every pod.
  enableServiceLinks: false
  automountServiceAccountToken: false
  terminationGracePeriodSeconds: {{ add $values.drainSeconds 20 }}
  securityContext: {{- toYaml $values.podSecurityContext | nindent 4 }}
  {{- with $values.serviceAccountName }}
  serviceAccountName: {{ . | quote }}
  {{- end }}
  {{- with $values.image.pullSecrets }}
  imagePullSecrets:
    {{- range . }}
    - name: {{ . | quote }}
    {{- end }}
  {{- end }}
  {{- range $key, $value := pick $role "nodeSelector" "tolerations" "affinity" "priorityClassName" "runtimeClassName" }}
  {{- with $value }}
  {{ $key }}: {{ toJson . }}
  {{- end }}
  {{- end }}
  {{- with $own.topologySpreadConstraints }}
  topologySpreadConstraints: {{- toYaml . | nindent 4 }}
  {{- end }}
  containers:
    - name: {{ .role }}
      image: "{{ $values.image.repository }}:{{ index $values.image (printf "%sTag" $kind) | default (printf "%s-%s" .root.Chart.AppVersion $kind) }}"
      imagePullPolicy: {{ $values.image.pullPolicy }}
      command: [lorafleet, {{ .role }}]
      # The last of a repeated flag counts, so the settings override the chart's own.
      args:
        {{- include "lorafleet.flags" (dict "model" $values.model.name "revision" $values.model.revision) | indent 8 }}
        - --host=0.0.0.0
        - --metrics-port=9464
        - --drain-timeout-ms={{ mul $values.drainSeconds 1000 }}
        {{- if $values.linkKeys.secret }}
        - --link-keys=/keys/links
        {{- end }}
        {{- toYaml $own.args | nindent 8 }}
        {{- include "lorafleet.flags" $values.settings | indent 8 }}
        {{- include "lorafleet.flags" $role.settings | indent 8 }}
      env:
        - {name: HF_HOME, value: /models/huggingface}
        - {name: XDG_CACHE_HOME, value: /cache}
        {{- with $values.model.tokenSecret }}
        - name: HF_TOKEN
          valueFrom:
            secretKeyRef: {name: {{ . | quote }}, key: token}
        {{- end }}
        {{- with concat ($own.env | default list) $values.env $role.env }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      ports:
        - {name: metrics, containerPort: 9464}
        {{- with $own.ports }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      startupProbe:
        httpGet: {path: /health, port: metrics}
        periodSeconds: 2
        failureThreshold: {{ div (add1 $values.startupSeconds) 2 }}
      livenessProbe:
        httpGet: {path: /health, port: metrics}
        timeoutSeconds: 5
        failureThreshold: 6
      readinessProbe:
        httpGet: {{ toJson $own.readiness }}
        periodSeconds: 2
        timeoutSeconds: 2
      {{- with $own.lifecycle }}
      lifecycle: {{- toYaml . | nindent 8 }}
      {{- end }}
      resources: {{- mergeOverwrite (deepCopy $role.resources) ($own.resources | default dict) | toYaml | nindent 8 }}
      securityContext: {{- mergeOverwrite (deepCopy $values.securityContext) ($own.securityContext | default dict) | toYaml | nindent 8 }}
      volumeMounts:
        - {name: models, mountPath: /models}
        - {name: cache, mountPath: /cache}
        - {name: tmp, mountPath: /tmp}
        {{- if $values.linkKeys.secret }}
        - {name: link-keys, mountPath: /keys/links, readOnly: true}
        {{- end }}
        {{- with concat ($own.volumeMounts | default list) $role.volumeMounts }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
  volumes:
    - name: models
      {{- if $values.modelCache.claim.enabled }}
      persistentVolumeClaim: {claimName: {{ include "lorafleet.name" .root }}-models}
      {{- else }}
      {{- $values.modelCache.volume | default (dict "emptyDir" dict) | toYaml | nindent 6 }}
      {{- end }}
    - {name: cache, emptyDir: {}}
    - {name: tmp, emptyDir: {}}
    {{- with $values.linkKeys.secret }}
    # Only the two files that this role needs: with the others, a worker could pose as the scheduler.
    - name: link-keys
      secret:
        secretName: {{ . | quote }}
        defaultMode: 288  # 0440
        items:
          {{- range ternary (list "scheduler.secret" "peer.public") (list "scheduler.public" "peer.secret") (eq $.role "scheduler") }}
          - {key: {{ . }}, path: {{ . }}}
          {{- end }}
    {{- end }}
    {{- with concat ($own.volumes | default list) $role.volumes }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}
