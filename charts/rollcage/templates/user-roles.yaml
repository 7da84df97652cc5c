{{- /* Nobody has these until an administrator binds them: see docs/install.md. */}}
{{- define "rollcage.rules.viewer" }}
- apiGroups: [rollcage.dev]
  resources: [rolloutbatches, episodesandboxes, gpuverifierpools, sandboxpools, rolloutruns]
  verbs: [get, list, watch]
- apiGroups: [""]
  resources: [pods, pods/log, events]
  verbs: [get, list, watch]
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [rollcage-access] # opens the results, and no sandbox
  verbs: [get]
{{- end }}
{{- define "rollcage.rules.trainer" }}
{{- include "rollcage.rules.viewer" . }}
- apiGroups: [rollcage.dev]
  resources: [rolloutbatches, episodesandboxes, gpuverifierpools, sandboxpools]
  verbs: [create, update, patch, delete] # never their statuses, which hold the verdicts
- apiGroups: [rollcage.dev]
  resources: [rolloutruns]
  verbs: [create, update, patch] # not delete, which would erase a run's spending
- apiGroups: [rollcage.dev]
  resources: [gpuverifierpools/scale, sandboxpools/scale]
  verbs: [get, update, patch]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [get, create, patch, delete]
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [rollcage-token-key] # opens every sandbox in the namespace
  verbs: [get]
{{- end }}
{{- range $role := list "viewer" "trainer" }}
{{ include "rollcage.grant" (dict "root" $ "name" (printf "%s-%s" (include "rollcage.name" $) $role) "namespaces" $.Values.namespaces "rules" (include (printf "rollcage.rules.%s" $role) $)) }}
{{- end }}
