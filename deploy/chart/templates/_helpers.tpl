{{- define "perfcomp.name" -}}
{{- ternary .Release.Name (printf "%s-perfcomp" .Release.Name) (contains "perfcomp" .Release.Name) -}}
{{- end }}

{{- define "perfcomp.selector" -}}
app.kubernetes.io/name: perfcomp
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "perfcomp.metadata" -}}
name: {{ include "perfcomp.name" . | quote }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "perfcomp.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "perfcomp.image" -}}
{{- $image := .Values.image -}}
{{- $repository := required "set image.repository to where you have put the image that scripts/image builds" $image.repository -}}
{{- if $image.digest -}}
image: {{ printf "%s@%s" $repository $image.digest | quote }}
{{- else -}}
image: {{ printf "%s:%s" $repository ($image.tag | default .Chart.AppVersion) | quote }}
{{- end }}
imagePullPolicy: {{ $image.pullPolicy }}
{{- end }}

{{/* The security context of a container without capabilities. The argument is its user. */}}
{{- define "perfcomp.confined" -}}
runAsUser: {{ . }}
runAsNonRoot: {{ ne . 0 }}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities:
  drop: [ALL]
seccompProfile:
  type: RuntimeDefault
{{- end }}
