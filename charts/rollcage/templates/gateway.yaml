{{- define "rollcage.rules.gateway" }}
- apiGroups: [""]
  resources: [pods, services]
  verbs: [list, watch] # where to forward to, and the hash of the token that opens it
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [rollcage-access]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [namespaces]
  verbs: [get] # its UID, since results are not for a later namespace of the same name
{{- end }}
{{- /* To serve E2B's API, the gateway acts as a trainer for whoever has a namespace's key. */}}
{{- define "rollcage.rules.e2b" }}
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [rollcage-e2b-keys]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [rollcage-access, rollcage-token-key]
  verbs: [get]
- apiGroups: [rollcage.dev]
  resources: [episodesandboxes]
  verbs: [get, list, watch, create, patch]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [get, create, patch, delete] # a template's build ends with its gateway
{{- end }}
{{- define "rollcage.rules.gatewayUser" }}
- apiGroups: [""]
  resources: [services/proxy]
  resourceNames: ["{{ include "rollcage.name" . }}-gateway:http"]
  verbs: [get, create, update, delete]
{{- end }}
{{- $name := printf "%s-gateway" (include "rollcage.name" .) }}
{{- $results := .Values.results }}
{{- $e2b := .Values.e2b | default dict }}
{{- $ownClaim := and (not $results.url) (not $results.volume) }}
{{- if and $ownClaim (gt (int .Values.gateway.replicas) 1) }}
{{- fail "gateway.replicas above 1 needs results.url or results.volume: the chart's own claim mounts on one node." }}
{{- end }}
{{- $claimOnOneNode := and (not $results.url) (le (int .Values.gateway.replicas) 1) (or $ownClaim (hasKey $results.volume "persistentVolumeClaim")) }}
{{- /* On GKE system:authenticated is everyone with a Google account, and binding it is refused. */}}
{{- $isGke := or (contains "-gke." .Capabilities.KubeVersion.Version) (.Capabilities.APIVersions.Has "networking.gke.io/v1") }}
{{- $users := deepCopy .Values.gateway.users }}
{{- range $users }}
{{- if and $isGke (eq .name "system:authenticated") }}{{ $_ := set . "name" "system:serviceaccounts" }}{{ end }}
{{- end }}
{{- $selector := dict "app.kubernetes.io/instance" .Release.Name "rollcage.dev/role" "gateway" }}
{{- $labels := merge (include "rollcage.labels" . | fromYaml) $selector }}
{{- $metadata := dict "name" $name "namespace" .Release.Namespace "labels" $labels }}
apiVersion: v1
kind: ServiceAccount
metadata: {{ merge (dict "annotations" .Values.gateway.serviceAccountAnnotations) $metadata | toJson }}
{{ include "rollcage.grant" (dict "root" . "account" $name "name" $name "namespaces" .Values.namespaces "rules" (include "rollcage.rules.gateway" .)) }}
{{ include "rollcage.grant" (dict "root" . "subjects" $users "name" (printf "%s-user" $name) "namespaces" (list .Release.Namespace) "rules" (include "rollcage.rules.gatewayUser" .)) }}
{{- if $e2b.url }}
{{- $e2bName := printf "%s-e2b" (include "rollcage.name" .) }}
{{ include "rollcage.grant" (dict "root" . "account" $name "name" $e2bName "namespaces" .Values.namespaces "rules" (include "rollcage.rules.e2b" .)) }}
---
apiVersion: v1
kind: Service
metadata: {{ merge (dict "name" $e2bName) $metadata | toJson }}
spec:
  type: {{ ternary "ClusterIP" "NodePort" (empty $e2b.nodePort) }}
  selector: {{ toJson $selector }}
  ports:
    - {name: http, port: 8081{{ with $e2b.nodePort }}, nodePort: {{ int . }}{{ end }}}
{{- end }}
---
apiVersion: v1
kind: Service
metadata: {{ toJson $metadata }}
spec:
  selector: {{ toJson $selector }}
  ports:
    - {name: http, port: 8080, targetPort: http}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{ toJson $metadata }}
spec:
  replicas: {{ .Values.gateway.replicas }}
  strategy:
    # A second pod could wait for ever for a claim that the first has on another node.
    rollingUpdate: {{ ternary (dict "maxSurge" 0 "maxUnavailable" 1) (dict "maxSurge" 1 "maxUnavailable" 0) $claimOnOneNode | toJson }}
  selector:
    matchLabels: {{ toJson $selector }}
  template:
    metadata:
      {{- include "rollcage.podMetadata" (dict "labels" $labels "values" .Values.gateway) | nindent 6 }}
    spec:
      {{- include "rollcage.pod" . | nindent 6 }}
      serviceAccountName: {{ $name }}
      priorityClassName: {{ include "rollcage.name" . }}-operator
      terminationGracePeriodSeconds: 10
      containers:
        - name: gateway
          {{- include "rollcage.container" (dict "root" . "resources" .Values.gateway.resources "env" $results.env) | nindent 10 }}
          args: [gateway, {{ printf "--store=%s" ($results.url | default "/results") | quote }}, --log-level={{ .Values.operator.logLevel }}]
          {{- with $results.envFromSecret }}
          envFrom:
            - secretRef: {name: {{ . | quote }}}
          {{- end }}
          {{- include "rollcage.probes" "/healthz" | nindent 10 }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp} # for E2B's files and templates, on their way through
          {{- if not $results.url }}
            - {name: results, mountPath: /results}
          {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
      {{- if not $results.url }}
        - {{ merge (dict "name" "results") ($results.volume | default (dict "persistentVolumeClaim" (dict "claimName" $name))) | toJson }}
      {{- end }}
{{- if $ownClaim }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {{ merge (dict "annotations" (dict "helm.sh/resource-policy" "keep")) $metadata | toJson }}
spec:
  accessModes: [ReadWriteOnce]
  {{- with $results.claim.storageClassName }}
  storageClassName: {{ . | quote }}
  {{- end }}
  resources:
    requests: {storage: {{ $results.claim.size | quote }}}
{{- end }}
