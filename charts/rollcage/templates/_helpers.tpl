{{- define "rollcage.name" -}}
{{- if contains "rollcage" .Release.Name }}{{ .Release.Name | trunc 50 }}{{ else }}{{ .Release.Name | trunc 41 }}-rollcage{{ end -}}
{{- end }}

{{- define "rollcage.labels" -}}
app.kubernetes.io/name: rollcage
app.kubernetes.io/instance: {{ .Release.Name }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "rollcage.selector" -}}
app.kubernetes.io/instance: {{ .Release.Name }}
rollcage.dev/role: operator
{{- end }}

{{/* Takes .root, and the .name of an image. */}}
{{- define "rollcage.image" -}}
{{- $images := .root.Values.images }}
{{- with get $images .name }}{{ . }}{{ else }}
{{- $missing := printf "images.registry or images.%s is required. Build the images with `make images`: see docs/install.md." .name }}
{{- required $missing $images.registry | trimSuffix "/" }}/{{ .name }}:{{ .root.Chart.AppVersion }}
{{- end }}
{{- end }}

{{/* Empty if there is no proxy, as after an upgrade with values that name no image for it. */}}
{{- define "rollcage.proxyName" -}}
{{- if and (.Values.proxy).replicas (or .Values.images.tools .Values.images.registry) }}{{ include "rollcage.name" . }}-proxy{{ end }}
{{- end }}

{{/*
A pod's metadata. Takes its .labels, and the .values that may have podLabels and podAnnotations.
It keeps service meshes out: a proxy would answer connections that are meant for a sandbox, and
keep a Job from ending.
*/}}
{{- define "rollcage.podMetadata" -}}
{{- $noIstio := dict "sidecar.istio.io/inject" "false" "istio.io/dataplane-mode" "none" -}}
labels: {{ merge (dict) .labels (.values.podLabels | default dict) $noIstio | toJson }}
annotations: {{ merge (dict) (.values.podAnnotations | default dict) (dict "linkerd.io/inject" "disabled") | toJson }}
{{- end }}

{{/* What the operator reads: rollcage.api.settings.Settings. */}}
{{- define "rollcage.settings" -}}
{{- $name := include "rollcage.name" . }}
{{- $images := omit .Values.images "registry" }}
{{- range list "operator" "agent" "verifier" }}
{{- $_ := set $images . (include "rollcage.image" (dict "root" $ "name" .)) }}
{{- end }}
{{- if or .Values.images.registry (.Values.builds).repository }}
{{- $_ := set $images "tools" (include "rollcage.image" (dict "root" $ "name" "tools")) }}
{{- end }}
{{- $costs := set (deepCopy .Values.costs) "rateCard" (.Values.costs.rateCard | default nil) }}
{{- if .Values.gpuMonitor.enabled }}
{{- $_ := set $costs "gpuMonitors" (printf "http://%s-gpus.%s.svc:8080/metrics" $name .Release.Namespace) }}
{{- end }}
{{- dict
  "namespace" .Release.Namespace
  "namespaces" .Values.namespaces
  "leaseName" $name
  "gatewayName" (printf "%s-gateway" $name)
  "proxyName" (include "rollcage.proxyName" .)
  "builds" (.Values.builds | default dict)
  "e2b" (omit (.Values.e2b | default dict) "nodePort")
  "allowUnsafeSpecs" .Values.allowUnsafeSpecs
  "images" $images
  "sandbox" (set (deepCopy .Values.sandbox) "priorityClassName" (printf "%s-episode" $name))
  "verifier" (set (deepCopy .Values.verifier) "priorityClassName" (printf "%s-verifier" $name))
  "costs" $costs
  | toJson | replace "$" "$$" }}
{{- end }}

{{/* The part of a pod that the operator, the gateway and the uninstall job share. */}}
{{- define "rollcage.pod" -}}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
imagePullSecrets:
  {{- range .Values.images.pullSecrets }}
  - name: {{ . | quote }}
  {{- end }}
nodeSelector: {{ toJson .Values.operator.nodeSelector }}
tolerations:
  {{- /* Both replicas can end up on one node. If it dies, they must not wait five minutes. */}}
  {{- range list "not-ready" "unreachable" }}
  - {key: node.kubernetes.io/{{ . }}, operator: Exists, effect: NoExecute, tolerationSeconds: 15}
  {{- end }}
  {{- range .Values.operator.tolerations }}
  - {{ toJson . }}
  {{- end }}
{{- end }}

{{/* Takes .root, .resources and, optionally, .env. */}}
{{- define "rollcage.container" -}}
image: {{ include "rollcage.image" (dict "root" .root "name" "operator") | quote }}
imagePullPolicy: {{ .root.Values.images.pullPolicy }}
env:
  - name: ROLLCAGE_SETTINGS
    value: {{ include "rollcage.settings" .root | quote }}
  {{- range $name, $value := .env }}
  - {name: {{ $name | quote }}, value: {{ $value | replace "$" "$$" | quote }}}
  {{- end }}
resources: {{ toJson .resources }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{/*
Makes the .rules a role, as .name: in each of .namespaces, or everywhere if there are none. Binds it
to the service account .account, or to .subjects, if either is given.
*/}}
{{- define "rollcage.grant" -}}
{{- range $namespace := .namespaces | default (list "") }}
{{- $kind := ternary "ClusterRole" "Role" (empty $namespace) }}
{{- $metadata := dict "name" $.name "labels" (include "rollcage.labels" $.root | fromYaml) "annotations" ($.annotations | default dict) }}
{{- if $namespace }}{{ $_ := set $metadata "namespace" $namespace }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules: {{- $.rules | trim | nindent 2 }}
{{- if or $.account $.subjects }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $.name }}}
subjects: {{ $.subjects | default (list (dict "kind" "ServiceAccount" "name" $.account "namespace" $.root.Release.Namespace)) | toJson }}
{{- end }}
{{- end }}
{{- end }}

{{- define "rollcage.probes" -}}
ports:
  - {name: http, containerPort: 8080}
readinessProbe:
  httpGet: {path: {{ . }}, port: http}
  periodSeconds: 2
  timeoutSeconds: 5
livenessProbe:
  httpGet: {path: /healthz, port: http}
  periodSeconds: 10
  timeoutSeconds: 10
  failureThreshold: 6
{{- end }}
