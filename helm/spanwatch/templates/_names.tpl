{{/* Leaves room for the longest suffix, -dashboard, in a name of 63 characters. */}}
{{- define "spanwatch.fullname" -}}
{{- $name := contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) -}}
{{- .Values.fullnameOverride | default $name | replace "." "-" | trunc 53 | trimAll "-" -}}
{{- end }}

{{/* The name that a certificate must carry. */}}
{{- define "spanwatch.host" -}}
{{ include "spanwatch.fullname" . }}.{{ .Release.Namespace }}.svc
{{- end }}

{{- define "spanwatch.serviceAccountName" -}}
{{- $account := .Values.serviceAccount -}}
{{- $account.name | default ($account.create | ternary (include "spanwatch.fullname" .) "default") -}}
{{- end }}

{{- define "spanwatch.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}{{ with .Values.image.digest }}@{{ . }}{{ end }}
{{- end }}

{{- define "spanwatch.releaseLabels" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "spanwatch.labels" -}}
{{ include "spanwatch.releaseLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{/* The pods that run the server. The component keeps the test's pod out of the Services. */}}
{{- define "spanwatch.selectorLabels" -}}
{{- if eq .Values.mode "pool" -}}
{{ include "spanwatch.releaseLabels" . }}
app.kubernetes.io/component: server
{{- else -}}
{{ include "spanwatch.sidecar.labels" . }}
{{- end }}
{{- end }}
