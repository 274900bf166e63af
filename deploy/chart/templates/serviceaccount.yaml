apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "perfcomp.metadata" . | nindent 2 }}
  annotations: {{ .Values.serviceAccount.annotations | toJson }}
automountServiceAccountToken: false
