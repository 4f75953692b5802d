{{- if .Values.priorityClass.create }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ required "priorityClass.name is required to create the class" .Values.priorityClass.name | quote }}
  labels: {{- include "evenkeel.labels" . | nindent 4 }}
description: For Evenkeel's own replicas.
value: {{ int .Values.priorityClass.value }}
preemptionPolicy: {{ .Values.priorityClass.preemptionPolicy }}
{{- end }}
