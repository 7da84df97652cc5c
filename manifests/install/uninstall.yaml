# Generated from charts/rollcage by `make generate`. Do not edit.
# It needs your registry's name, and the CRDs: see docs/install.md.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: rollcage-uninstall
  namespace: rollcage-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/instance: rollcage
    app.kubernetes.io/managed-by: kubectl
    app.kubernetes.io/name: rollcage
    app.kubernetes.io/version: 0.1.0
  name: rollcage-uninstall
rules:
- apiGroups:
  - ''
  resources:
  - pods
  verbs:
  - list
  - patch
  - delete
- apiGroups:
  - rollcage.dev
  resources:
  - episodesandboxes
  - rolloutbatches
  verbs:
  - list
  - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: rollcage
    app.kubernetes.io/managed-by: kubectl
    app.kubernetes.io/name: rollcage
    app.kubernetes.io/version: 0.1.0
  name: rollcage-uninstall
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: rollcage-uninstall
subjects:
- kind: ServiceAccount
  name: rollcage-uninstall
  namespace: rollcage-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/instance: rollcage
    app.kubernetes.io/managed-by: kubectl
    app.kubernetes.io/name: rollcage
    app.kubernetes.io/version: 0.1.0
  name: rollcage-uninstall-lease
  namespace: rollcage-system
rules:
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - create
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  resourceNames:
  - rollcage
  verbs:
  - get
  - update
  - delete
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: rollcage
    app.kubernetes.io/managed-by: kubectl
    app.kubernetes.io/name: rollcage
    app.kubernetes.io/version: 0.1.0
  name: rollcage-uninstall-lease
  namespace: rollcage-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: rollcage-uninstall-lease
subjects:
- kind: ServiceAccount
  name: rollcage-uninstall
  namespace: rollcage-system
---
apiVersion: batch/v1
kind: Job
metadata:
  name: rollcage-uninstall
  namespace: rollcage-system
spec:
  backoffLimit: 3
  template:
    metadata:
      labels:
        istio.io/dataplane-mode: none
        sidecar.istio.io/inject: 'false'
      annotations:
        linkerd.io/inject: disabled
    spec:
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      imagePullSecrets: null
      nodeSelector: {}
      tolerations:
      - key: node.kubernetes.io/not-ready
        operator: Exists
        effect: NoExecute
        tolerationSeconds: 15
      - key: node.kubernetes.io/unreachable
        operator: Exists
        effect: NoExecute
        tolerationSeconds: 15
      serviceAccountName: rollcage-uninstall
      restartPolicy: Never
      containers:
      - name: uninstall
        image: '@REGISTRY@/operator:0.1.0'
        imagePullPolicy: IfNotPresent
        env:
        - name: ROLLCAGE_SETTINGS
          value: '{"allowUnsafeSpecs":false,"builds":{"egress":[{"internet":true}],"mirror":"","plainHttp":false,"repository":"","resources":{"cpu":"1","disk":"30Gi","memory":"4Gi"},"secret":"","timeoutSeconds":1800},"costs":{"energy":{"cpuWatts":3.5,"gpuWatts":400,"memoryGibWatts":0.4,"pue":1},"gpuTypeLabel":"nvidia.com/gpu.product","rateCard":null},"e2b":{"domain":"","sandbox":{"image":"e2bdev/base","network":{"egress":[{"internet":true}]}},"url":""},"gatewayName":"rollcage-gateway","images":{"agent":"@REGISTRY@/agent:0.1.0","operator":"@REGISTRY@/operator:0.1.0","pullPolicy":"IfNotPresent","pullSecrets":[],"tools":"@REGISTRY@/tools:0.1.0","verifier":"@REGISTRY@/verifier:0.1.0"},"leaseName":"rollcage","namespace":"rollcage-system","namespaces":[],"proxyName":"rollcage-proxy","sandbox":{"allowOpenNetwork":false,"allowanceSeconds":90,"allowedRuntimeClasses":["gvisor"],"capacity":{"onDemand":{"nodeSelector":{},"tolerations":[]},"spot":{"nodeSelector":{},"tolerations":[]}},"cpuLimit":"2","defaultRequests":{},"defaultResources":{"cpu":"250m","disk":"2Gi","memory":"512Mi"},"disruptionBudget":false,"dnsPeers":[{"namespaceSelector":{"matchLabels":{"kubernetes.io/metadata.name":"kube-system"}},"podSelector":{"matchLabels":{"k8s-app":"kube-dns"}}},{"namespaceSelector":{"matchLabels":{"kubernetes.io/metadata.name":"kube-system"}},"podSelector":{"matchLabels":{"k8s-app":"node-local-dns"}}}],"maxStarting":0,"networkPolicies":true,"nodeLostSeconds":60,"priorityClassName":"rollcage-episode","runtimeClassName":"gvisor","warmSeconds":3600},"verifier":{"allowedRuntimeClasses":["nvidia"],"cacheVolume":{},"callers":[],"env":{},"priorityClassName":"rollcage-verifier","resources":{"cpu":"2","memory":"16Gi"},"trustedImages":[],"vllmImage":""}}'
        resources:
          limits:
            memory: 1Gi
          requests:
            cpu: 250m
            memory: 256Mi
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop:
            - ALL
        terminationMessagePolicy: FallbackToLogsOnError
        args:
        - release-finalizers
