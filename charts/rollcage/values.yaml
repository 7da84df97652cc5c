# No images are published yet: build them with `make images`, as docs/install.md shows.
images:
  # Where `make images` pushed them. Each is then REGISTRY/NAME:VERSION, unless it is named below.
  registry: ""
  operator: ""
  agent: ""
  verifier: ""
  # Buildah and Squid.
  tools: ""
  pullPolicy: IfNotPresent
  # Names of pull Secrets. They must exist in this namespace and in each one that runs sandboxes.
  pullSecrets: []

# The namespaces to serve. Empty serves all of them.
namespaces: []

# Lifts the limits on podTemplate, RuntimeClasses and egress. Whoever can create a batch can then
# create a privileged pod.
allowUnsafeSpecs: false

crds:
  # They are upgraded with the chart, and kept when it is uninstalled.
  install: true

operator:
  # One leads, and the others stand by.
  replicas: 2
  logLevel: info
  resources:
    requests: {cpu: 250m, memory: 256Mi}
    limits: {memory: 1Gi}
  podAnnotations: {}
  podLabels: {}
  nodeSelector: {}
  tolerations: []

# The gateway relays commands for clients that cannot reach pod IPs. Only it accesses the results
# store.
gateway:
  # More than one needs results.url, or a results.volume that several nodes can mount.
  replicas: 1
  resources:
    requests: {cpu: 250m, memory: 256Mi}
    limits: {memory: 1Gi}
  podAnnotations: {}
  # For workload identity with an object store, on AKS.
  podLabels: {}
  # For workload identity with an object store.
  serviceAccountAnnotations: {}
  # Who may reach it through the API server's proxy. Each request still needs its own token.
  # GKE forbids system:authenticated, so there the chart binds system:serviceaccounts in its place.
  users:
    - {kind: Group, name: "system:authenticated", apiGroup: rbac.authorization.k8s.io}

# E2B's API, which the gateway can serve: see docs/guides/e2b.md.
e2b:
  # Where clients reach the Service NAME-e2b, such as https://e2b.example.com. Empty serves nothing.
  url: ""
  # A sandbox's port is at PORT-ID.DOMAIN, which must lead to that Service too. Empty opens none.
  domain: ""
  # Also open that Service on this port of each node. 0 does not.
  nodePort: 0
  # Fields of each sandbox's spec. `resources` override what a template asks for.
  sandbox:
    # That of the template `base`.
    image: e2bdev/base
    network:
      # What a sandbox reaches unless its client closes its network, as on E2B.
      egress:
        - internet: true

# Squid, through which sandboxes reach the hosts that their specs name.
proxy:
  # 0 runs none, and a spec that names a host is then refused.
  replicas: 2
  # For each of its two containers.
  resources:
    requests: {cpu: 50m, memory: 96Mi}
    limits: {memory: 1Gi}
  podAnnotations: {}
  podLabels: {}

# Tasks' Dockerfiles, each built by Buildah in a sandbox: see docs/guides/building-images.md.
builds:
  # Where images are pushed, such as registry.example.com/rollcage/tasks. Empty builds nothing.
  repository: ""
  # A Secret of type dockerconfigjson that can push there, in each namespace that builds.
  secret: ""
  # A registry that is tried first for base images: MIRROR/library/ubuntu, or MIRROR/HOST/NAME.
  mirror: ""
  # The repository and the mirror have no TLS.
  plainHttp: false
  # What a Dockerfile's steps can reach, as in a spec's network.egress.
  egress:
    - internet: true
  resources: {cpu: "1", memory: 4Gi, disk: 30Gi}
  # For each of pulling the base images, building, and pushing.
  timeoutSeconds: 1800

results:
  # s3://bucket/path, gs://bucket/path or az://container/path. Empty keeps results on a volume.
  url: ""
  # The provider's variables, such as AWS_REGION, and a Secret in this namespace with more of them.
  env: {}
  envFromSecret: ""
  # The source of that volume. Empty makes the claim below, which outlives the chart.
  volume: {}
  claim: {size: 20Gi, storageClassName: ""}

sandbox:
  # The RuntimeClass of a spec that names none. If it is missing, episodes fail: there is no fallback.
  runtimeClassName: gvisor
  # Other RuntimeClasses that a spec may name.
  allowedRuntimeClasses: [gvisor]
  defaultResources: {cpu: 250m, memory: 512Mi, disk: 2Gi}
  # Lower requests (cpu, memory, disk) for specs that give none. This overcommits the nodes.
  defaultRequests: {}
  # A sandbox may use this many cores, or as many as it requests if that is more.
  cpuLimit: "2"
  # A pod outlives its budget and scoring by this long, to cover a failover. An agent that has not
  # answered the kubelet for two thirds of it is killed.
  allowanceSeconds: 90
  # How long a node may be NotReady before its episodes restart elsewhere.
  nodeLostSeconds: 60
  # How long a held or warm pod can wait before it is replaced.
  warmSeconds: 3600
  # Pods of episodes that may be starting at once, in the whole cluster. 0 is no limit. Set it where
  # a burst of starts overloads the nodes, as it can with defaultRequests.
  maxStarting: 0
  # Make drains wait for running episodes, unless a spec says otherwise.
  disruptionBudget: false
  # Create the NetworkPolicies that isolate sandboxes.
  networkPolicies: true
  # Run sandboxes without first showing that their network is closed. On a cluster that does not
  # enforce NetworkPolicy, a policy can then reach all that a pod can.
  allowOpenNetwork: false
  # Where DNS is, for sandboxes that may reach a Service or the internet: NetworkPolicy peers. The
  # resolvers in the operator's own resolv.conf are added. Empty allows no DNS.
  dnsPeers:
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-system}}
      podSelector: {matchLabels: {k8s-app: kube-dns}}
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-system}}
      podSelector: {matchLabels: {k8s-app: node-local-dns}}
  # What `capacity` in a spec means. With Karpenter: {karpenter.sh/capacity-type: spot}.
  capacity:
    spot: {nodeSelector: {}, tolerations: []}
    onDemand: {nodeSelector: {}, tolerations: []}

verifier:
  # The RuntimeClasses that a pool may name.
  allowedRuntimeClasses: [nvidia]
  # CPU and memory for pools that set none.
  resources: {cpu: "2", memory: 16Gi}
  # The source of the volume that holds HF_HOME. Empty gives each pod an emptyDir.
  cacheVolume: {}
  env: {}
  # For `engine: vllm`: a release of vLLM's own image, vllm/vllm-openai.
  vllmImage: ""
  # Images that `engine: custom` may run outside a sandbox, with any command.
  trustedImages: []
  # Who else may reach pools, such as Prometheus or trainers elsewhere: NetworkPolicy peers.
  callers: []

# Prices and energy estimates for metered usage: see docs/guides/costs.md.
costs:
  # As in manifests/rate-card.yaml. Empty gives hours and no money.
  rateCard: {}
  # The node label that an offer's gpuType is compared with.
  gpuTypeLabel: nvidia.com/gpu.product
  # Estimates, for what NVML does not measure: watts for each core, GiB and GPU that is requested.
  energy:
    cpuWatts: 3.5
    memoryGibWatts: 0.4
    gpuWatts: 400
    # The data centre's overhead. All energy is multiplied by it.
    pue: 1
    # Set carbonGramsPerKwh to the grid's intensity to have carbon counted.

# A DaemonSet that serves NVML's metrics for every GPU of a node, and says which episode has each.
gpuMonitor:
  enabled: false
  # NVIDIA's runtime shows it every GPU without taking one. Empty if that is the nodes' default.
  runtimeClassName: nvidia
  # For nodes without that runtime, as on GKE: their folder that holds the driver's lib64. The
  # monitor then has no RuntimeClass, and is privileged so that it can open the devices.
  driverPath: ""
  # It tolerates every taint, so this alone chooses its nodes.
  nodeSelector: {nvidia.com/gpu.present: "true"}
  devicePluginsPath: /var/lib/kubelet/device-plugins

# For Prometheus Operator and Grafana's dashboard sidecar.
monitoring:
  serviceMonitor: false
  alerts: false
  dashboard: false
  # Added to those objects, for the selectors that pick them up.
  labels: {}

# These rank above pods with no class, so those cannot preempt them. `Never` keeps them in turn
# from preempting a trainer that has no class.
priorityClasses:
  episode: {value: 100, preemptionPolicy: Never}
  verifier: {value: 200, preemptionPolicy: Never}
  operator: {value: 300, preemptionPolicy: Never}
