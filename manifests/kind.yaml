# The cluster of `make test-kind`, and of `make demo` where a Docker engine answers.
# They replace /MODELS with the folder that holds downloaded models.
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
name: rollcage
kubeadmConfigPatches:
  - |
    kind: KubeletConfiguration
    maxPods: 250
    podPidsLimit: 1024
nodes:
  - role: control-plane
  - role: worker
    extraMounts: &models
      - hostPath: /MODELS
        containerPath: /MODELS
  - role: worker
    extraMounts: *models
