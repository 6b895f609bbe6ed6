{{- $spanwatch := .Subcharts.spanwatch -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: {{ .Chart.Name }}
      app.kubernetes.io/instance: {{ .Release.Name }}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: {{ .Chart.Name }}
        app.kubernetes.io/instance: {{ .Release.Name }}
        {{- include "spanwatch.sidecar.labels" $spanwatch | nindent 8 }}
      annotations:
        {{- include "spanwatch.sidecar.annotations" $spanwatch | nindent 8 }}
    spec:
      {{- /* A sidecar is stopped after the gateway, within the same period. */}}
      terminationGracePeriodSeconds: {{ include "spanwatch.terminationGracePeriodSeconds" $spanwatch | add .Values.shutdownSeconds }}
      initContainers:
        {{- include "spanwatch.sidecar.container" $spanwatch | nindent 8 }}
      containers:
        - name: gateway
          image: {{ .Values.image | quote }}
          env:
            - name: VERIFIER_ADDRESS
              value: {{ include "spanwatch.sidecar.address" $spanwatch | quote }}
          volumeMounts:
            {{- include "spanwatch.sidecar.volumeMounts" $spanwatch | nindent 12 }}
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
            seccompProfile:
              type: RuntimeDefault
      volumes:
        {{- include "spanwatch.sidecar.volumes" $spanwatch | nindent 8 }}
