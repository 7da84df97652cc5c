# Four running sandboxes. The episodes of batch.yaml would claim them, since their pods are the same.
apiVersion: rollcage.dev/v1alpha1
kind: SandboxPool
metadata:
  name: busybox
spec:
  replicas: 4
  template:
    image: localhost/rollcage-busybox:dev
