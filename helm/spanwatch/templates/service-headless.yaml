{{- if and (eq .Values.mode "pool") .Values.service.headless }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "spanwatch.fullname" . }}-headless
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "spanwatch.labels" . | nindent 4 }}
spec:
  clusterIP: None
  selector:
    {{- include "spanwatch.selectorLabels" . | nindent 4 }}
  ports:
    - name: grpc
      {{- /* Nothing maps ports on the way to a headless Service's pods. */}}
      port: {{ include "spanwatch.port" (include "spanwatch.settings" . | fromJson).listen }}
      targetPort: spanwatch-grpc
      appProtocol: {{ include "spanwatch.appProtocol" . }}
{{- end }}
