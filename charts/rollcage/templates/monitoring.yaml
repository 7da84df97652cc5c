{{- /* Takes .root, .namespaces (all, if empty), .selector, .port and .job. */}}
{{- define "rollcage.serviceMonitor" }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "rollcage.name" .root }}-{{ .job }}
  namespace: {{ .root.Release.Namespace | quote }}
  labels: {{ include "rollcage.monitoringLabels" .root }}
spec:
  namespaceSelector: {{ ternary (dict "any" true) (dict "matchNames" .namespaces) (empty .namespaces) | toJson }}
  selector:
    matchLabels: {{ merge (dict "rollcage.dev/role" .job) .selector | toJson }}
  endpoints:
    - port: {{ .port }}
      relabelings:
        - {action: replace, targetLabel: job, replacement: rollcage-{{ .job }}}
        - {action: replace, targetLabel: node, sourceLabels: [__meta_kubernetes_pod_node_name]}
{{- end }}
{{- define "rollcage.monitoringLabels" }}
{{- merge (dict) .Values.monitoring.labels (include "rollcage.labels" . | fromYaml) | toJson }}
{{- end }}
{{- $name := include "rollcage.name" . }}
{{- if .Values.monitoring.serviceMonitor }}
{{- $own := dict "root" . "namespaces" (list .Release.Namespace) "selector" (dict "app.kubernetes.io/instance" .Release.Name) "port" "metrics" }}
---
{{- include "rollcage.serviceMonitor" (merge (dict "job" "operator") $own) }}
      honorLabels: true # `namespace` is the episode's, not the operator's
---
{{- include "rollcage.serviceMonitor" (dict "root" . "job" "verifier" "namespaces" .Values.namespaces "selector" (dict) "port" "http") }}
        - {action: replace, targetLabel: pool, sourceLabels: [__meta_kubernetes_service_label_rollcage_dev_pool]}
{{- if .Values.gpuMonitor.enabled }}
---
{{- include "rollcage.serviceMonitor" (merge (dict "job" "gpu-monitor") $own) }}
      metricRelabelings:
        - {action: labeldrop, regex: batch|episode} # each episode would make a new series
{{- end }}
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ include "rollcage.monitoringLabels" . }}
spec: {{- .Files.Get "monitoring/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ merge (include "rollcage.monitoringLabels" . | fromJson) (dict "grafana_dashboard" "1") | toJson }}
data:
  rollcage.json: {{ .Files.Get "monitoring/dashboard.json" | toJson }}
{{- end }}
