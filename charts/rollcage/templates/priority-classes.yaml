{{- range $role, $class := .Values.priorityClasses }}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ include "rollcage.name" $ }}-{{ $role }}
  labels: {{- include "rollcage.labels" $ | nindent 4 }}
description: Rollcage's {{ $role }} pods
value: {{ int $class.value }}
preemptionPolicy: {{ $class.preemptionPolicy }}
{{- end }}
