{{- if eq .Values.mode "pool" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "spanwatch.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "spanwatch.labels" . | nindent 4 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ int .Values.replicaCount }}
  {{- end }}
  strategy:
    {{- /* Helm merges the default rollingUpdate into any strategy, and Recreate forbids it. */}}
    {{- eq .Values.strategy.type "Recreate" | ternary (pick .Values.strategy "type") .Values.strategy | toYaml | nindent 4 }}
  selector:
    matchLabels:
      {{- include "spanwatch.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "spanwatch.selectorLabels" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      annotations:
        checksum/spanwatch-settings: {{ include "spanwatch.settings.checksum" . | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      {{- include "spanwatch.podSpec" . | nindent 6 }}
      terminationGracePeriodSeconds: {{ include "spanwatch.terminationGracePeriodSeconds" . }}
      {{- range $key := list "priorityClassName" "runtimeClassName" "affinity" }}
      {{- if get $.Values $key }}
      {{- pick $.Values $key | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- with .Values.topologySpreadConstraints }}
      {{- $own := dict "labelSelector" (dict "matchLabels" (include "spanwatch.selectorLabels" $ | fromYaml)) }}
      topologySpreadConstraints:
        {{- range . }}
        - {{ hasKey . "labelSelector" | ternary . (merge (deepCopy .) $own) | toYaml | indent 10 | trim }}
        {{- end }}
      {{- end }}
      containers:
        - {{ include "spanwatch.container" . | indent 10 | trim }}
      volumes:
        {{- include "spanwatch.volumes" . | nindent 8 }}
{{- end }}
