{{- with .Values.monitoring.dashboard }}
{{- if .enabled }}
{{- $metadata := include "evenkeel.monitoringMetadata" (list $ .) | fromYaml }}
apiVersion: v1
kind: ConfigMap
metadata: {{- set $metadata "name" "evenkeel-grafana" | toYaml | nindent 2 }}
data:
  evenkeel.json: | {{- $.Files.Get "files/grafana.json" | trim | nindent 4 }}
{{- end }}
{{- end }}
