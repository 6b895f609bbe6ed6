apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "spanwatch.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "spanwatch.labels" . | nindent 4 }}
data:
  spanwatch.toml: |
    {{- include "spanwatch.settings" . | fromJson | include "spanwatch.toml" | trim | nindent 4 }}
