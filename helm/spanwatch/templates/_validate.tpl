{{/* Refuses values that would install and then not work, where the schema could not say why. */}}
{{- define "spanwatch.validate" -}}
{{- $isPool := eq .Values.mode "pool" -}}
{{- $podOnly := `^(unix:|127\.|localhost:|\[::1\]:)` -}}
{{- if regexMatch $podOnly .settings.http_listen -}}
  {{- fail (printf "settings.http_listen is %s, which the kubelet's probes cannot reach; use 0.0.0.0:PORT or [::]:PORT" .settings.http_listen) -}}
{{- end -}}
{{- if and $isPool (regexMatch $podOnly .settings.listen) -}}
  {{- fail (printf "settings.listen is %s, which a Service cannot reach; use 0.0.0.0:PORT or [::]:PORT, or mode: sidecar" .settings.listen) -}}
{{- end -}}
{{- if eq (include "spanwatch.port" .settings.listen) (include "spanwatch.port" .settings.http_listen) -}}
  {{- fail "settings.listen and settings.http_listen have the same port" -}}
{{- end -}}
{{- if and .settings.client_ca (not .settings.tls_cert) -}}
  {{- fail "client certificates (auth.clientCA) need TLS; set tls.secretName" -}}
{{- end -}}
{{- if hasKey (.settings.languages | default dict) "false" -}}
  {{- fail `settings.languages has the key false, which is how YAML reads a bare no; write "no"` -}}
{{- end -}}
{{- $isCapturing := false -}}
{{- range append (.settings.routes | default list) .settings -}}
  {{- $isCapturing = or $isCapturing .capture_rate .capture_flagged_rate .capture_disagreement_rate -}}
{{- end -}}
{{- if and $isCapturing (not .settings.capture_file) -}}
  {{- fail "a capture rate is above 0, so set capture.enabled" -}}
{{- end -}}
{{- if and $isPool (.Values.capture).enabled (.Values.capture).existingClaim -}}
  {{- if or .Values.autoscaling.enabled (gt (int .Values.replicaCount) 1) (ne .Values.strategy.type "Recreate") -}}
    {{- fail "pods cannot share capture.existingClaim; use replicaCount 1 and strategy.type Recreate" -}}
  {{- end -}}
{{- end -}}
{{- range .Values.extraEnv -}}
  {{- if hasPrefix "SPANWATCH_" .name -}}
    {{- fail (printf "extraEnv has %s, which the chart's probes and grace period would not follow; use settings.%s" .name (trimPrefix "SPANWATCH_" .name | lower)) -}}
  {{- end -}}
{{- end -}}
{{- end }}
