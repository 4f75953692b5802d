{{- with .Values.monitoring.serviceMonitor }}
{{- if .enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "evenkeel.monitoringMetadata" (list $ .) | nindent 2 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: evenkeel
  endpoints:
    - port: http
      path: /metrics
      interval: {{ .interval | quote }}
{{- end }}
{{- end }}
