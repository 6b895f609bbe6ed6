{{/* What the pool's pods and the test's pod have in common. */}}
{{- define "spanwatch.podSpec" -}}
serviceAccountName: {{ include "spanwatch.serviceAccountName" . | quote }}
automountServiceAccountToken: false
enableServiceLinks: false
{{- with .Values.podSecurityContext }}
securityContext:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" }}
{{- if get $.Values $key }}
{{ pick $.Values $key | toYaml }}
{{- end }}
{{- end }}
{{- end }}
