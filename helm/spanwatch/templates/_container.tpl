{{/* The server's container, the same in a pool and in a sidecar. */}}
{{- define "spanwatch.container" -}}
{{- $settings := include "spanwatch.settings" . | fromJson -}}
{{- $scheme := empty $settings.tls_cert | ternary "HTTP" "HTTPS" -}}
name: spanwatch
image: {{ include "spanwatch.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
args:
  - serve
  - --config=/etc/spanwatch/settings/spanwatch.toml
  {{- /* As flags, because the image's variables override the file. */}}
  - {{ printf "--listen=%s" $settings.listen | quote }}
  - {{ printf "--http-listen=%s" $settings.http_listen | quote }}
{{- with include "spanwatch.env" . | trim }}
env:
  {{- . | nindent 2 }}
{{- end }}
ports:
  {{- /* Prefixed, since a sidecar shares its pod's port names. */}}
  {{- if eq .Values.mode "pool" }}
  - name: spanwatch-grpc
    containerPort: {{ include "spanwatch.port" $settings.listen }}
  {{- end }}
  - name: spanwatch-http
    containerPort: {{ include "spanwatch.port" $settings.http_listen }}
{{- /* Startup waits for the models, so a sidecar's gateway starts only once it can be served. */}}
{{- range $probe, $path := dict "startup" "/readyz" "readiness" "/readyz" "liveness" "/healthz" }}
{{ $probe }}Probe:
  httpGet:
    path: {{ $path }}
    port: spanwatch-http
    scheme: {{ $scheme }}
  {{- with get $.Values.probes $probe }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}
{{- with .Values.resources }}
resources:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .Values.securityContext }}
securityContext:
  {{- toYaml . | nindent 2 }}
{{- end }}
terminationMessagePolicy: FallbackToLogsOnError
volumeMounts:
  {{- include "spanwatch.volumeMounts" . | nindent 2 }}
{{- end }}

{{- define "spanwatch.env" -}}
{{- /* Left alone, the server would start a thread for each of the node's cores. */ -}}
{{- $resources := .Values.resources | default dict }}
{{- $limit := dig "limits" "cpu" "" $resources }}
{{- if and (not (.Values.settings).threads) (or $limit (dig "requests" "cpu" "" $resources)) }}
- name: SPANWATCH_THREADS
  valueFrom:
    resourceFieldRef:
      resource: {{ empty $limit | ternary "requests.cpu" "limits.cpu" }}
      divisor: "1"
{{- end }}
{{- if .Values.modelCache.enabled }}
- name: HF_HOME
  value: /var/cache/spanwatch
- name: HF_HUB_CACHE
  value: /var/cache/spanwatch/hub
{{- end }}
{{- with .Values.extraEnv }}
{{ toYaml . }}
{{- end }}
{{- end }}
