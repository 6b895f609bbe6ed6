{{- if eq .Values.mode "pool" }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "spanwatch.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "spanwatch.labels" . | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "spanwatch.selectorLabels" . | nindent 4 }}
  ports:
    - name: grpc
      port: {{ int .Values.service.port }}
      targetPort: spanwatch-grpc
      appProtocol: {{ include "spanwatch.appProtocol" . }}
    {{- with .Values.service.httpPort }}
    - name: api
      port: {{ int . }}
      targetPort: spanwatch-http
    {{- end }}
{{- end }}
