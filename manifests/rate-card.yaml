# EXAMPLE PRICES, made up to show the format. Replace them with your own.
# This is not a Kubernetes object. Use it as:
#   rollcage plan --rollouts 128 --minutes 10 --steps 100 --rates manifests/rate-card.yaml
version: 1
currency: USD
taxPercent: 0
offers:
  - name: example-large
    gpuType: large-80gb
    capacity: OnDemand
    gpuHour: 3.20
    cpuHour: 0.04
    memoryGibHour: 0.005
    storageGibMonth: 0.10
    transferGib: 0.08
  - name: example-large-spot
    gpuType: large-80gb
    capacity: Spot
    gpuHour: 1.60
    cpuHour: 0.02
    memoryGibHour: 0.0025
    storageGibMonth: 0.10
    transferGib: 0.08
  - name: example-all-in  # the GPU's price covers the rest
    gpuType: large-80gb
    gpuHour: 3.88
  - name: example-cpu  # for plans that need no GPU
    cpuHour: 0.03
    memoryGibHour: 0.004
    storageGibMonth: 0.10
    transferGib: 0.08
