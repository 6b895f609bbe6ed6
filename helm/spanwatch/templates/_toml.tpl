{{/*
A map as TOML. Helm reads every number as a float, and toToml would write 2560 as 2560.0.
JSON writes whole floats as integers, and its strings and booleans are also TOML's.
*/}}
{{- define "spanwatch.toml" -}}
{{- range $key, $value := . }}
{{- if and $value (kindIs "slice" $value) }}
{{ $key }} = [
{{- range $value }}
  {{ include "spanwatch.toml.value" . }},
{{- end }}
]
{{- else }}
{{ $key }} = {{ include "spanwatch.toml.value" $value }}
{{- end }}
{{- end }}
{{- end }}

{{- define "spanwatch.toml.value" -}}
{{- $parts := list -}}
{{- if kindIs "map" . -}}
  {{- range $key, $value := . -}}
    {{- if not (kindIs "invalid" $value) -}}
      {{- $parts = append $parts (printf "%s = %s" (toJson $key) (include "spanwatch.toml.value" $value)) -}}
    {{- end -}}
  {{- end -}}
  {{- printf "{ %s }" (join ", " $parts) -}}
{{- else if kindIs "slice" . -}}
  {{- range . -}}
    {{- $parts = append $parts (include "spanwatch.toml.value" .) -}}
  {{- end -}}
  {{- printf "[%s]" (join ", " $parts) -}}
{{- else -}}
  {{- toJson . -}}
{{- end -}}
{{- end }}
