{{/* Whole folders, because the kubelet never updates a subPath mount. */}}
{{- define "spanwatch.volumeMounts" -}}
- name: spanwatch-settings
  mountPath: /etc/spanwatch/settings
  readOnly: true
{{- range include "spanwatch.secrets" . | fromYamlArray }}
- name: {{ .volume }}
  mountPath: {{ .folder }}
  readOnly: true
{{- end }}
{{- if .Values.modelCache.enabled }}
- name: spanwatch-cache
  mountPath: /var/cache/spanwatch
{{- end }}
{{- if (.Values.capture).enabled }}
- name: spanwatch-captures
  mountPath: /var/lib/spanwatch
{{- end }}
{{- with include "spanwatch.socketMount" . }}
{{ . }}
{{- end }}
{{- with .Values.extraVolumeMounts }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* Nothing, unless the server listens on a Unix socket. */}}
{{- define "spanwatch.socketMount" -}}
{{- $listen := (include "spanwatch.settings" . | fromJson).listen -}}
{{- if hasPrefix "unix:" $listen -}}
- name: spanwatch-socket
  mountPath: {{ trimPrefix "unix:" $listen | dir | quote }}
{{- end }}
{{- end }}

{{- define "spanwatch.claimOrEmptyDir" -}}
{{- if .existingClaim -}}
persistentVolumeClaim:
  claimName: {{ quote .existingClaim }}
{{- else -}}
emptyDir: {{ pick . "sizeLimit" | toJson }}
{{- end -}}
{{- end }}

{{- define "spanwatch.volumes" -}}
- name: spanwatch-settings
  configMap:
    name: {{ include "spanwatch.fullname" . }}
{{- range include "spanwatch.secrets" . | fromYamlArray }}
- name: {{ .volume }}
  secret:
    secretName: {{ quote .secretName }}
    {{- /* Only these keys: an authority's Secret may also hold its private key. */}}
    items:
      {{- range .files }}
      - key: {{ quote . }}
        path: {{ quote . }}
      {{- end }}
{{- end }}
{{- if .Values.modelCache.enabled }}
- name: spanwatch-cache
  {{- include "spanwatch.claimOrEmptyDir" .Values.modelCache | nindent 2 }}
{{- end }}
{{- if (.Values.capture).enabled }}
- name: spanwatch-captures
  {{- include "spanwatch.claimOrEmptyDir" .Values.capture | nindent 2 }}
{{- end }}
{{- if include "spanwatch.socketMount" . }}
- name: spanwatch-socket
  emptyDir: {}
{{- end }}
{{- with .Values.extraVolumes }}
{{ toYaml . }}
{{- end }}
{{- end }}
