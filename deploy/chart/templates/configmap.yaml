{{- if and .Values.shipper.secret (not .Values.shipper.config) }}
{{- fail "shipper.secret is of no use without shipper.config; set both" }}
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "perfcomp.metadata" . | nindent 2 }}
data:
  perfcompd.conf: |
    [daemon]
    # By default the kubelet begins to evict pods when 15% of the disk is free.
    keep-free = 16%
    {{- if .Values.daemon.defaultSession }}

    [session default]
    {{- end }}
  values.conf: {{ .Values.daemon.config | default "" | quote }}
  ship.conf: {{ .Values.shipper.config | default "" | quote }}
