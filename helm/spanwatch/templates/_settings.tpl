{{/* The server's settings, as JSON: the chart's choices, the paths of its Secrets, and .Values.settings. */}}
{{- define "spanwatch.settings" -}}
{{- $isPool := eq .Values.mode "pool" -}}
{{- /* The delay lets a Service stop routing to the pod. A sidecar is stopped after its only caller. */ -}}
{{- $settings := dict
  "listen" ($isPool | ternary "0.0.0.0:50051" "unix:/run/spanwatch/grpc.sock")
  "http_listen" "0.0.0.0:9090"
  "http_api" (not (empty .Values.service.httpPort))
  "admin_listen" "off"
  "log_format" "json"
  "drain_delay_seconds" ($isPool | ternary 5 0)
  "drain_seconds" 25
-}}
{{- if $isPool -}}
  {{- $_ := set $settings "max_connection_seconds" 300 -}}
{{- end -}}
{{- if (.Values.capture).enabled -}}
  {{- $_ := set $settings "capture_file" "/var/lib/spanwatch/captures.db" -}}
  {{- /* For the review page, by port-forward. */ -}}
  {{- $_ := set $settings "admin_listen" "127.0.0.1:50052" -}}
{{- end -}}
{{- /* `merge` would take a 0 for unset. */ -}}
{{- range $key, $value := deepCopy (.Values.settings | default dict) -}}
  {{- if not (kindIs "invalid" $value) -}}
    {{- $_ := set $settings $key $value -}}
  {{- end -}}
{{- end -}}

{{- range $secret := include "spanwatch.secrets" . | fromYamlArray -}}
  {{- range $key, $file := $secret.files -}}
    {{- if hasKey $settings $key -}}
      {{- fail (printf "settings.%s and %s are both set; keep one" $key $secret.value) -}}
    {{- end -}}
    {{- $_ := set $settings $key (printf "%s/%s" $secret.folder $file) -}}
  {{- end -}}
{{- end -}}

{{- if .Values.modelCache.enabled -}}
  {{- include "spanwatch.settings.useImageBase" $settings -}}
{{- end -}}
{{- include "spanwatch.validate" (dict "Values" .Values "settings" $settings) -}}
{{- toJson $settings -}}
{{- end }}

{{/*
The cache volume takes the place of the image's Hub cache. This points the built-in models at the image's
copy of their base, so that they still start with no network. It changes the map that it is given.
*/}}
{{- define "spanwatch.settings.useImageBase" -}}
{{- $builtIn := list "multilingual-chat" "multilingual-base" -}}
{{- $base := "/opt/spanwatch/base" -}}
{{- $names := list -}}
{{- range .models -}}
  {{- $names = append $names .name -}}
  {{- if and (has .source $builtIn) (not .base_model) -}}
    {{- $_ := set . "base_model" $base -}}
  {{- end -}}
{{- end -}}
{{- $default := coalesce .model (first $names) (first $builtIn) -}}
{{- if and (has $default $builtIn) (not (has $default $names)) (not .base_model) -}}
  {{- $_ := set . "base_model" $base -}}
{{- end -}}
{{- /* Whatever the models are, since a change to this key replaces the pods. */ -}}
{{- if hasKey . "allowed_sources" -}}
  {{- $_ := set . "allowed_sources" (append .allowed_sources $base) -}}
{{- end -}}
{{- end }}

{{/* Changes with the settings that need a restart, and not with those that the server follows live. */}}
{{- define "spanwatch.settings.checksum" -}}
{{- $settings := include "spanwatch.settings" . | fromJson -}}
{{- omit $settings "model" "base_model" "templates" "template_language" "window" "models" "languages" "shadow" "routes" "default_policy" "capture_rate" "capture_flagged_rate" "capture_disagreement_rate" | toJson | sha256sum -}}
{{- end }}

{{/* The server exits within 2 seconds of its drain's end. The other 3 are a margin. */}}
{{- define "spanwatch.terminationGracePeriodSeconds" -}}
{{- $settings := include "spanwatch.settings" . | fromJson -}}
{{- add $settings.drain_delay_seconds $settings.drain_seconds 5 -}}
{{- end }}

{{/* The Secrets that are in use: where each is mounted, and which setting names which of its files. */}}
{{- define "spanwatch.secrets" -}}
{{- with .Values.tls.secretName }}
- value: tls.secretName
  secretName: {{ quote . }}
  volume: spanwatch-tls
  folder: /etc/spanwatch/tls
  files: {tls_cert: tls.crt, tls_key: tls.key}
{{- end }}
{{- with .Values.auth.clientCA.secretName }}
- value: auth.clientCA.secretName
  secretName: {{ quote . }}
  volume: spanwatch-client-ca
  folder: /etc/spanwatch/client-ca
  files: {client_ca: {{ quote $.Values.auth.clientCA.key }}}
{{- end }}
{{- with .Values.auth.token.secretName }}
- value: auth.token.secretName
  secretName: {{ quote . }}
  volume: spanwatch-token
  folder: /etc/spanwatch/token
  files: {token_file: {{ quote $.Values.auth.token.key }}}
{{- end }}
{{- end }}

{{/* Of an address: the port, or nothing for a Unix socket. */}}
{{- define "spanwatch.port" -}}
{{- if not (hasPrefix "unix:" .) }}{{ splitList ":" . | last }}{{ end -}}
{{- end }}

{{/* Tells a mesh whether it can read the calls, and so balance each one. */}}
{{- define "spanwatch.appProtocol" -}}
{{- empty (include "spanwatch.settings" . | fromJson).tls_cert | ternary "grpc" "tls" -}}
{{- end }}
