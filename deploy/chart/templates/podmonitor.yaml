{{- if .Values.metrics.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "perfcomp.metadata" . | nindent 2 }}
    {{- range $name, $value := .Values.metrics.podMonitor.labels }}
    {{ $name | quote }}: {{ $value | quote }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "perfcomp.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      relabelings:
        # Unlike the pod's address, this outlasts a rollout.
        - {sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: instance}
{{- end }}
