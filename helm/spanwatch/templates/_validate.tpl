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
{{- range .Values.extraEnv -}}
  {{- if hasPrefix "SPANWATCH_" .name -}}
    {{- fail (printf "extraEnv has %s, which the chart's probes and grace period would not follow; use settings.%s" .name (trimPrefix "SPANWATCH_" .name | lower)) -}}
  {{- end -}}
{{- end -}}
{{- end }}
