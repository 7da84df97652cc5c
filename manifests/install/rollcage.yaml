# Generated from charts/rollcage by `make generate`. Do not edit.
# It needs your registry's name, and the CRDs: see docs/install.md.
apiVersion: v1
kind: Namespace
metadata:
  name: rollcage-system
  labels:
    rollcage.dev/keep: 'true'
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: rollcage-episode
  labels:
    app.kubernetes.io/name: rollcage
    app.kubernetes.io/instance: rollcage
    app.kubernetes.io/version: 0.1.0
    app.kubernetes.io/managed-by: kubectl
description: Rollcage's episode pods
value: 100
preemptionPolicy: Never
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: rollcage-operator
  labels:
    app.kubernetes.io/name: rollcage
    app.kubernetes.io/instance: rollcage
    app.kubernetes.io/version: 0.1.0
    app.kubernetes.io/managed-by: kubectl
description: Rollcage's operator pods
value: 300
preemptionPolicy: Never
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: rollcage-verifier
  labels:
    app.kubernetes.io/name: rollcage
    app.kubernetes.io/instance: rollcage
    app.kubernetes.io/version: 0.1.0
    app.kubernetes.io/managed-by: kubectl
description: Rollcage's verifier pods
value: 200
preemptionPolicy: Never
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: rollcage
  namespace: rollcage-system
  labels:
    app.kubernetes.io/name: rollcage
    app.kubernetes.io/instance: rollcage
    app.kubernetes.io/version: 0.1.0
    app.kubernetes.io/managed-by: kubectl
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/instance: rollcage
      rollcage.dev/role: operator
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  labels:
    app.kubernetes.io/instance: rollcage
    app.kubernetes.io/managed-by: kubectl
    app.kubernetes.io/name: rollcage
    app.kubernetes.io/version: 0.1.0
    rollcage.dev/role: proxy
  name: rollcage-proxy
  namespace: rollcage-system
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/instance: rollcage
      rollcage.dev/role: proxy
---
apiVersion: v1
kind: ServiceAccount
metadata:
  labels:
    app.kubernetes.io/instance: rollcage
    app.kubernetes.io/managed-by: kubectl
    app.kubernetes.io/name: rollcage
    app.kubernetes.io/version: 0.1.0
    rollcage.dev/role: gateway
  name: rollcage-gateway
  namespace: rollcage-system
---
apiVersion: v1
kind: ServiceAccount
metadata:
  labels:
    app.kubernetes.io/instance: rollcage
    app.kubernetes.io/managed-by: kubectl
    app.kubernetes.io/name: rollcage
    app.kubernetes.io/version: 0.1.0
    rollcage.dev/role: proxy
  name: rollcage-proxy
  namespace: rollcage-system
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: rollcage
  namespace: rollcage-system
  labels:
    app.kubernetes.io/name: rollcage
    app.kubernetes.io/instance: rollcage
    app.kubernetes.io/version: 0.1.0
    app.kubernetes.io/managed-by: kubectl
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  labels:
    app.kubernetes.io/instance: rollcage
    app.kubernetes.io/managed-by: kubectl
    app.kubernetes.io/name: rollcage
    app.kubernetes.io/version: 0.1.0
    rollcage.dev/role: gateway
    rollcage.dev/keep: 'true'
  name: rollcage-gateway
  namespace: rollcage-system
spec:
  accessModes:
  - ReadWriteOnce
  resources:
    requests:
      storage: 20Gi
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/instance: rollcage
    app.kubernetes.io/managed-by: kubectl
    app.kubernetes.io/name: rollcage
    app.kubernetes.io/version: 0.1.0
  name: rollcage-gateway
rules:
- apiGroups:
  - ''
  resources:
  - pods
  - services
  verbs:
  - list
  - watch
- apiGroups:
  - ''
  resources:
  - secrets
  resourceNames:
  - rollcage-access
  verbs:
  - list
  - watch
- apiGroups:
  - ''
  resources:
  - namespaces
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/instance: rollcage
    app.kubernetes.io/managed-by: kubectl
    app.kubernetes.io/name: rollcage
    app.kubernetes.io/version: 0.1.0
  name: rollcage-proxy
rules:
- apiGroups:
  - ''
  resources:
  - pods
  verbs:
  - get
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/instance: rollcage
    app.kubernetes.io/managed-by: kubectl
    app.kubernetes.io/name: rollcage
    app.kubernetes.io/version: 0.1.0
  name: rollcage
rules:
- apiGroups:
  - rollcage.dev
  resources:
  - rolloutbatches
  verbs:
  - get
  - list
  - watch
  - patch
  - delete
- apiGroups:
  - rollcage.dev
  resources:
  - rolloutruns
  verbs:
  - get
  - list
  - watch
  - create
- apiGroups:
  - rollcage.dev
  resources:
  - episodesandboxes
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - rollcage.dev
  resources:
  - gpuverifierpools
  - sandboxpools
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - rollcage.dev
  resources:
  - rolloutbatches/status
  - episodesandboxes/status
  - gpuverifierpools/status
  - sandboxpools/status
  - rolloutruns/status
  verbs:
  - patch
- apiGroups:
  - rollcage.dev
  resources:
  - rolloutbatches/finalizers
  - episodesandboxes/finalizers
  - gpuverifierpools/finalizers
  - sandboxpools/finalizers
  verbs:
  - update
- apiGroups:
  - ''
  resources:
  - pods
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - ''
  resources:
  - pods/log
  verbs:
  - get
- apiGroups:
  - ''
  resources:
  - events
  verbs:
  - list
  - watch
  - create
- apiGroups:
  - ''
  resources:
  - secrets
  verbs:
  - get
  - create
- apiGroups:
  - ''
  resources:
  - secrets
  resourceNames:
  - rollcage-access
  verbs:
  - update
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - get
  - list
  - watch
  - delete
- apiGroups:
  - ''
  resources:
  - configmaps
  verbs:
  - get
- apiGroups:
  - ''
  resources:
  - services
  verbs:
  - get
  - list
  - watch
  - create
  - update
- apiGroups:
  - rollcage.dev
  resources:
  - sandboxpools
  verbs:
  - create
  - update
- apiGroups:
  - networking.k8s.io
  resources:
  - networkpolicies
  verbs:
  - get
  - create
  - update
- apiGroups:
  - policy
  resources:
  - poddisruptionbudgets
  verbs:
  - get
  - create
  - update
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/instance: rollcage
    app.kubernetes.io/managed-by: kubectl
    app.kubernetes.io/name: rollcage
    app.kubernetes.io/version: 0.1.0
  name: rollcage-nodes
rules:
- apiGroups:
  - ''
  resources:
  - nodes
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - node.k8s.io
  resources:
  - runtimeclasses
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/instance: rollcage
    app.kubernetes.io/managed-by: kubectl
    app.kubernetes.io/name: rollcage
    app.kubernetes.io/version: 0.1.0
  name: rollcage-viewer
rules:
- apiGroups:
  - rollcage.dev
  resources:
  - rolloutbatches
  - episodesandboxes
  - gpuverifierpools
  - sandboxpools
  - rolloutruns
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - ''
  resources:
  - pods
  - pods/log
  - events
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - ''
  resources:
  - secrets
  resourceNames:
  - rollcage-access
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/instance: rollcage
    app.kubernetes.io/managed-by: kubectl
    app.kubernetes.io/name: rollcage
    app.kubernetes.io/version: 0.1.0
  name: rollcage-trainer
rules:
- apiGroups:
  - rollcage.dev
  resources:
  - rolloutbatches
  - episodesandboxes
  - gpuverifierpools
  - sandboxpools
  - rolloutruns
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - ''
  resources:
  - pods
  - pods/log
  - events
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - ''
  resources:
  - secrets
  resourceNames:
  - rollcage-access
  verbs:
  - get
- apiGroups:
  - rollcage.dev
  resources:
  - rolloutbatches
  - episodesandboxes
  - gpuverifierpools
  - sandboxpools
  verbs:
  - create
  - update
  - patch
  - delete
- apiGroups:
  - rollcage.dev
  resources:
  - rolloutruns
  verbs:
  - create
  - update
  - patch
- apiGroups:
  - rollcage.dev
  resources:
  - gpuverifierpools/scale
  - sandboxpools/scale
  verbs:
  - get
  - update
  - patch
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - get
  - create
  - patch
  - delete
- apiGroups:
  - ''
  resources:
  - secrets
  resourceNames:
  - rollcage-token-key
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: rollcage
    app.kubernetes.io/managed-by: kubectl
    app.kubernetes.io/name: rollcage
    app.kubernetes.io/version: 0.1.0
  name: rollcage-gateway
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: rollcage-gateway
subjects:
- kind: ServiceAccount
  name: rollcage-gateway
  namespace: rollcage-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: rollcage
    app.kubernetes.io/managed-by: kubectl
    app.kubernetes.io/name: rollcage
    app.kubernetes.io/version: 0.1.0
  name: rollcage-proxy
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: rollcage-proxy
subjects:
- kind: ServiceAccount
  name: rollcage-proxy
  namespace: rollcage-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: rollcage
    app.kubernetes.io/managed-by: kubectl
    app.kubernetes.io/name: rollcage
    app.kubernetes.io/version: 0.1.0
  name: rollcage
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: rollcage
subjects:
- kind: ServiceAccount
  name: rollcage
  namespace: rollcage-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: rollcage
    app.kubernetes.io/managed-by: kubectl
    app.kubernetes.io/name: rollcage
    app.kubernetes.io/version: 0.1.0
  name: rollcage-nodes
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: rollcage-nodes
subjects:
- kind: ServiceAccount
  name: rollcage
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
  name: rollcage-gateway-user
  namespace: rollcage-system
rules:
- apiGroups:
  - ''
  resources:
  - services/proxy
  resourceNames:
  - rollcage-gateway:http
  verbs:
  - get
  - create
  - update
  - delete
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/instance: rollcage
    app.kubernetes.io/managed-by: kubectl
    app.kubernetes.io/name: rollcage
    app.kubernetes.io/version: 0.1.0
  name: rollcage-proxy-address
  namespace: rollcage-system
rules:
- apiGroups:
  - ''
  resources:
  - services
  resourceNames:
  - rollcage-proxy
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/instance: rollcage
    app.kubernetes.io/managed-by: kubectl
    app.kubernetes.io/name: rollcage
    app.kubernetes.io/version: 0.1.0
  name: rollcage-lease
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
  name: rollcage-gateway-user
  namespace: rollcage-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: rollcage-gateway-user
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: Group
  name: system:serviceaccounts
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: rollcage
    app.kubernetes.io/managed-by: kubectl
    app.kubernetes.io/name: rollcage
    app.kubernetes.io/version: 0.1.0
  name: rollcage-proxy-address
  namespace: rollcage-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: rollcage-proxy-address
subjects:
- kind: ServiceAccount
  name: rollcage
  namespace: rollcage-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: rollcage
    app.kubernetes.io/managed-by: kubectl
    app.kubernetes.io/name: rollcage
    app.kubernetes.io/version: 0.1.0
  name: rollcage-lease
  namespace: rollcage-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: rollcage-lease
subjects:
- kind: ServiceAccount
  name: rollcage
  namespace: rollcage-system
---
apiVersion: v1
kind: Service
metadata:
  labels:
    app.kubernetes.io/instance: rollcage
    app.kubernetes.io/managed-by: kubectl
    app.kubernetes.io/name: rollcage
    app.kubernetes.io/version: 0.1.0
    rollcage.dev/role: gateway
  name: rollcage-gateway
  namespace: rollcage-system
spec:
  selector:
    app.kubernetes.io/instance: rollcage
    rollcage.dev/role: gateway
  ports:
  - name: http
    port: 8080
    targetPort: http
---
apiVersion: v1
kind: Service
metadata:
  name: rollcage-metrics
  namespace: rollcage-system
  labels:
    app.kubernetes.io/name: rollcage
    app.kubernetes.io/instance: rollcage
    app.kubernetes.io/version: 0.1.0
    app.kubernetes.io/managed-by: kubectl
    rollcage.dev/role: operator
  annotations:
    prometheus.io/scrape: 'true'
    prometheus.io/port: '8080'
spec:
  selector:
    app.kubernetes.io/instance: rollcage
    rollcage.dev/role: operator
  ports:
  - name: metrics
    port: 8080
    targetPort: http
---
apiVersion: v1
kind: Service
metadata:
  labels:
    app.kubernetes.io/instance: rollcage
    app.kubernetes.io/managed-by: kubectl
    app.kubernetes.io/name: rollcage
    app.kubernetes.io/version: 0.1.0
    rollcage.dev/role: proxy
  name: rollcage-proxy
  namespace: rollcage-system
spec:
  selector:
    app.kubernetes.io/instance: rollcage
    rollcage.dev/role: proxy
  ports:
  - name: proxy
    port: 3128
---
apiVersion: apps/v1
kind: Deployment
metadata:
  labels:
    app.kubernetes.io/instance: rollcage
    app.kubernetes.io/managed-by: kubectl
    app.kubernetes.io/name: rollcage
    app.kubernetes.io/version: 0.1.0
    rollcage.dev/role: gateway
  name: rollcage-gateway
  namespace: rollcage-system
spec:
  replicas: 1
  strategy:
    rollingUpdate:
      maxSurge: 0
      maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/instance: rollcage
      rollcage.dev/role: gateway
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: rollcage
        app.kubernetes.io/managed-by: kubectl
        app.kubernetes.io/name: rollcage
        app.kubernetes.io/version: 0.1.0
        istio.io/dataplane-mode: none
        rollcage.dev/role: gateway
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
      serviceAccountName: rollcage-gateway
      priorityClassName: rollcage-operator
      terminationGracePeriodSeconds: 10
      containers:
      - name: gateway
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
        - gateway
        - --store=/results
        - --log-level=info
        ports:
        - name: http
          containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: http
          periodSeconds: 2
          timeoutSeconds: 5
        livenessProbe:
          httpGet:
            path: /healthz
            port: http
          periodSeconds: 10
          timeoutSeconds: 10
          failureThreshold: 6
        volumeMounts:
        - name: tmp
          mountPath: /tmp
        - name: results
          mountPath: /results
      volumes:
      - name: tmp
        emptyDir: {}
      - name: results
        persistentVolumeClaim:
          claimName: rollcage-gateway
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: rollcage
  namespace: rollcage-system
  labels:
    app.kubernetes.io/name: rollcage
    app.kubernetes.io/instance: rollcage
    app.kubernetes.io/version: 0.1.0
    app.kubernetes.io/managed-by: kubectl
    rollcage.dev/role: operator
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/instance: rollcage
      rollcage.dev/role: operator
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: rollcage
        app.kubernetes.io/managed-by: kubectl
        app.kubernetes.io/name: rollcage
        app.kubernetes.io/version: 0.1.0
        istio.io/dataplane-mode: none
        rollcage.dev/role: operator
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
      serviceAccountName: rollcage
      priorityClassName: rollcage-operator
      terminationGracePeriodSeconds: 10
      topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
        matchLabelKeys:
        - pod-template-hash
        labelSelector:
          matchLabels:
            app.kubernetes.io/instance: rollcage
            rollcage.dev/role: operator
      containers:
      - name: operator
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
        - operator
        - --log-level=info
        ports:
        - name: http
          containerPort: 8080
        readinessProbe:
          httpGet:
            path: /readyz
            port: http
          periodSeconds: 2
          timeoutSeconds: 5
        livenessProbe:
          httpGet:
            path: /healthz
            port: http
          periodSeconds: 10
          timeoutSeconds: 10
          failureThreshold: 6
        volumeMounts:
        - name: spool
          mountPath: /tmp
      volumes:
      - name: spool
        emptyDir: {}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  labels:
    app.kubernetes.io/instance: rollcage
    app.kubernetes.io/managed-by: kubectl
    app.kubernetes.io/name: rollcage
    app.kubernetes.io/version: 0.1.0
    rollcage.dev/role: proxy
  name: rollcage-proxy
  namespace: rollcage-system
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/instance: rollcage
      rollcage.dev/role: proxy
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: rollcage
        app.kubernetes.io/managed-by: kubectl
        app.kubernetes.io/name: rollcage
        app.kubernetes.io/version: 0.1.0
        istio.io/dataplane-mode: none
        rollcage.dev/role: proxy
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
      serviceAccountName: rollcage-proxy
      priorityClassName: rollcage-operator
      topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels:
            app.kubernetes.io/instance: rollcage
            rollcage.dev/role: proxy
      initContainers:
      - name: rules
        restartPolicy: Always
        image: '@REGISTRY@/operator:0.1.0'
        imagePullPolicy: IfNotPresent
        env:
        - name: ROLLCAGE_SETTINGS
          value: '{"allowUnsafeSpecs":false,"builds":{"egress":[{"internet":true}],"mirror":"","plainHttp":false,"repository":"","resources":{"cpu":"1","disk":"30Gi","memory":"4Gi"},"secret":"","timeoutSeconds":1800},"costs":{"energy":{"cpuWatts":3.5,"gpuWatts":400,"memoryGibWatts":0.4,"pue":1},"gpuTypeLabel":"nvidia.com/gpu.product","rateCard":null},"e2b":{"domain":"","sandbox":{"image":"e2bdev/base","network":{"egress":[{"internet":true}]}},"url":""},"gatewayName":"rollcage-gateway","images":{"agent":"@REGISTRY@/agent:0.1.0","operator":"@REGISTRY@/operator:0.1.0","pullPolicy":"IfNotPresent","pullSecrets":[],"tools":"@REGISTRY@/tools:0.1.0","verifier":"@REGISTRY@/verifier:0.1.0"},"leaseName":"rollcage","namespace":"rollcage-system","namespaces":[],"proxyName":"rollcage-proxy","sandbox":{"allowOpenNetwork":false,"allowanceSeconds":90,"allowedRuntimeClasses":["gvisor"],"capacity":{"onDemand":{"nodeSelector":{},"tolerations":[]},"spot":{"nodeSelector":{},"tolerations":[]}},"cpuLimit":"2","defaultRequests":{},"defaultResources":{"cpu":"250m","disk":"2Gi","memory":"512Mi"},"disruptionBudget":false,"dnsPeers":[{"namespaceSelector":{"matchLabels":{"kubernetes.io/metadata.name":"kube-system"}},"podSelector":{"matchLabels":{"k8s-app":"kube-dns"}}},{"namespaceSelector":{"matchLabels":{"kubernetes.io/metadata.name":"kube-system"}},"podSelector":{"matchLabels":{"k8s-app":"node-local-dns"}}}],"maxStarting":0,"networkPolicies":true,"nodeLostSeconds":60,"priorityClassName":"rollcage-episode","runtimeClassName":"gvisor","warmSeconds":3600},"verifier":{"allowedRuntimeClasses":["nvidia"],"cacheVolume":{},"callers":[],"env":{},"priorityClassName":"rollcage-verifier","resources":{"cpu":"2","memory":"16Gi"},"trustedImages":[],"vllmImage":""}}'
        resources:
          limits:
            memory: 1Gi
          requests:
            cpu: 50m
            memory: 96Mi
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop:
            - ALL
        terminationMessagePolicy: FallbackToLogsOnError
        args:
        - proxy
        - --configuration=/run/squid/squid.conf
        - --log-level=info
        volumeMounts:
        - name: configuration
          mountPath: /run/squid
      containers:
      - name: squid
        image: '@REGISTRY@/tools:0.1.0'
        imagePullPolicy: IfNotPresent
        command:
        - sh
        - -c
        - until [ -e "$0" ]; do sleep 0.2; done; exec squid -N -d1 -f "$0"
        - /run/squid/squid.conf
        resources:
          limits:
            memory: 1Gi
          requests:
            cpu: 50m
            memory: 96Mi
        securityContext:
          runAsUser: 65532
          runAsGroup: 65532
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop:
            - ALL
        terminationMessagePolicy: FallbackToLogsOnError
        readinessProbe:
          tcpSocket:
            port: 3128
          periodSeconds: 2
        volumeMounts:
        - name: configuration
          mountPath: /run/squid
          readOnly: true
        - name: nothing
          mountPath: /var/run/secrets/kubernetes.io/serviceaccount
          readOnly: true
      volumes:
      - name: configuration
        emptyDir: {}
      - name: nothing
        emptyDir: {}
