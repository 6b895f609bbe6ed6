{{- /* Apart from the gRPC Service, which may be a load balancer, and which a sidecar lacks. */ -}}
{{- if .Values.serviceMonitor.enabled }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "spanwatch.fullname" . }}-metrics
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "spanwatch.labels" . | nindent 4 }}
    app.kubernetes.io/component: metrics
spec:
  clusterIP: None
  {{- /* Pods that load or drain are scraped too. */}}
  publishNotReadyAddresses: true
  selector:
    {{- include "spanwatch.selectorLabels" . | nindent 4 }}
  ports:
    - name: metrics
      {{- /* By number, since older endpoint controllers do not look up a sidecar's port names. */}}
      port: {{ include "spanwatch.port" (include "spanwatch.settings" . | fromJson).http_listen }}
{{- end }}
