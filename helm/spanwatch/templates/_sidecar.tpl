{{/*
What a parent chart includes to run spanwatch in its own pod. Each takes .Subcharts.spanwatch.
These and spanwatch.terminationGracePeriodSeconds are the chart's only public templates.
*/}}

{{/* An item of initContainers. */}}
{{- define "spanwatch.sidecar.container" -}}
{{- include "spanwatch.sidecar.requireMode" . -}}
- {{ include "spanwatch.container" . | indent 2 | trim }}
  restartPolicy: Always
{{- end }}

{{/* Items of the pod's volumes. */}}
{{- define "spanwatch.sidecar.volumes" -}}
{{- include "spanwatch.sidecar.requireMode" . -}}
{{- include "spanwatch.volumes" . -}}
{{- end }}

{{/* Items of the calling container's volumeMounts. */}}
{{- define "spanwatch.sidecar.volumeMounts" -}}
{{- include "spanwatch.sidecar.requireMode" . -}}
{{- include "spanwatch.socketMount" . -}}
{{- end }}

{{/* The gRPC target for the calling container. */}}
{{- define "spanwatch.sidecar.address" -}}
{{- include "spanwatch.sidecar.requireMode" . -}}
{{- (include "spanwatch.settings" . | fromJson).listen | replace "0.0.0.0:" "127.0.0.1:" | replace "[::]:" "[::1]:" -}}
{{- end }}

{{/* Pod annotations, which replace the pod when a setting needs a restart. */}}
{{- define "spanwatch.sidecar.annotations" -}}
{{- include "spanwatch.sidecar.requireMode" . -}}
checksum/spanwatch-settings: {{ include "spanwatch.settings.checksum" . | quote }}
{{- end }}

{{/* Pod labels, by which the ServiceMonitor finds the pod. The app.kubernetes.io ones are the parent's. */}}
{{- define "spanwatch.sidecar.labels" -}}
{{- include "spanwatch.sidecar.requireMode" . -}}
spanwatch-sidecar: {{ include "spanwatch.fullname" . | quote }}
{{- end }}

{{- define "spanwatch.sidecar.requireMode" -}}
{{- if ne (toString (.Values).mode) "sidecar" -}}
  {{- fail "the spanwatch.sidecar templates take .Subcharts.spanwatch, and need the value spanwatch.mode: sidecar" -}}
{{- end -}}
{{- end }}
