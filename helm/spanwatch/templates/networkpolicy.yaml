{{- if and (eq .Values.mode "pool") .Values.networkPolicy.enabled }}
{{- $policy := .Values.networkPolicy }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "spanwatch.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "spanwatch.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- include "spanwatch.selectorLabels" . | nindent 6 }}
  policyTypes:
    - Ingress
    {{- if $policy.egress.restricted }}
    - Egress
    {{- end }}
  ingress:
    - ports:
        - port: spanwatch-grpc
        {{- if .Values.service.httpPort }}
        - port: spanwatch-http
        {{- end }}
      from:
        - podSelector:
            matchLabels:
              {{- include "spanwatch.releaseLabels" . | nindent 14 }}
              app.kubernetes.io/component: test
        {{- with $policy.clients }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    {{- /* A rule with no peers would admit everyone. */}}
    {{- with $policy.scrapers }}
    - ports:
        - port: spanwatch-http
      from:
        {{- toYaml . | nindent 8 }}
    {{- end }}
  {{- if and $policy.egress.restricted $policy.egress.rules }}
  egress:
    {{- toYaml $policy.egress.rules | nindent 4 }}
  {{- end }}
{{- end }}
