{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "spanwatch.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge (include "spanwatch.labels" . | fromYaml) (.Values.serviceMonitor.labels | default dict) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "spanwatch.releaseLabels" . | nindent 6 }}
      app.kubernetes.io/component: metrics
  endpoints:
    - port: metrics
      path: /metrics
      {{- with .Values.serviceMonitor.interval }}
      interval: {{ . }}
      {{- end }}
      {{- if (include "spanwatch.settings" . | fromJson).tls_cert }}
      scheme: https
      tlsConfig:
        {{- with .Values.serviceMonitor.tlsConfig }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        serverName: {{ include "spanwatch.host" . }}
        ca:
          secret:
            name: {{ required "with settings.tls_cert, set serviceMonitor.tlsConfig" .Values.tls.secretName | quote }}
            key: ca.crt
        {{- end }}
      {{- end }}
      relabelings:
        {{- /* The alerts select jobs with spanwatch in their name, and tell releases apart by it. */}}
        - action: replace
          targetLabel: job
          {{- $name := include "spanwatch.fullname" . }}
          replacement: {{ .Release.Namespace }}/{{ $name }}{{ if not (contains "spanwatch" $name) }}-spanwatch{{ end }}
{{- end }}
