{{- if eq .Values.mode "pool" }}
{{- $tlsSecret := .Values.test.tlsSecretName | default .Values.tls.secretName }}
{{- $hasCertificate := and .Values.test.tlsSecretName (include "spanwatch.settings" . | fromJson).client_ca }}
{{- $token := .Values.auth.token }}
apiVersion: v1
kind: Pod
metadata:
  name: {{ include "spanwatch.fullname" . }}-test
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "spanwatch.labels" . | nindent 4 }}
    app.kubernetes.io/component: test
  annotations:
    helm.sh/hook: test
    {{- /* Kept after a run, for `helm test --logs`. */}}
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  {{- include "spanwatch.podSpec" . | nindent 2 }}
  restartPolicy: Never
  containers:
    - name: check
      image: {{ include "spanwatch.image" . | quote }}
      imagePullPolicy: {{ .Values.image.pullPolicy }}
      args:
        - check
        - --server={{ include "spanwatch.host" . }}:{{ int .Values.service.port }}
        - --context=It opened in 1931.
        - --answer=It opened in 1947.
        {{- if $tlsSecret }}
        - --ca=/etc/spanwatch/client/ca.crt
        {{- end }}
        {{- if $hasCertificate }}
        - --cert=/etc/spanwatch/client/tls.crt
        - --key=/etc/spanwatch/client/tls.key
        {{- end }}
        {{- if $token.secretName }}
        - --token-file=/etc/spanwatch/client/token
        {{- end }}
      {{- with .Values.test.resources }}
      resources:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.securityContext }}
      securityContext:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      terminationMessagePolicy: FallbackToLogsOnError
  {{- if or $tlsSecret $token.secretName }}
      volumeMounts:
        - name: client
          mountPath: /etc/spanwatch/client
          readOnly: true
  volumes:
    - name: client
      projected:
        sources:
          {{- with $tlsSecret }}
          - secret:
              name: {{ quote . }}
              items:
                - {key: ca.crt, path: ca.crt}
                {{- if $hasCertificate }}
                - {key: tls.crt, path: tls.crt}
                - {key: tls.key, path: tls.key}
                {{- end }}
          {{- end }}
          {{- with $token.secretName }}
          - secret:
              name: {{ quote . }}
              items:
                - {key: {{ quote $token.key }}, path: token}
          {{- end }}
  {{- end }}
{{- end }}
