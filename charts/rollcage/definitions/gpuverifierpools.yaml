# Generated from operator/rollcage/api by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gpuverifierpools.rollcage.dev
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: rollcage.dev
  scope: Namespaced
  names:
    kind: GPUVerifierPool
    plural: gpuverifierpools
    singular: gpuverifierpool
    shortNames:
    - vpool
    - vpools
    categories:
    - rollcage
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Model
      type: string
      jsonPath: .spec.model
    - name: Replicas
      type: integer
      jsonPath: .status.replicas
    - name: Ready
      type: integer
      jsonPath: .status.readyReplicas
    - name: Status
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
    - name: Endpoint
      type: string
      jsonPath: .status.endpoint
      priority: 1
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
      priority: 1
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        description: GPU pods that score episodes with a reward model.
        required:
        - spec
        x-kubernetes-validations:
        - rule: self.metadata.name.matches('^[a-z]([-a-z0-9]{0,52}[a-z0-9])?$')
          message: 'metadata.name names a Service: 54 letters, digits or dashes at most, a letter first'
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: The model to serve. A change rolls the replicas.
            properties:
              mode:
                description: 'Model: serve a reward model to many episodes at once.'
                type: string
                enum:
                - Model
                default: Model
              engine:
                description: What serves it.
                type: string
                enum:
                - transformers
                default: transformers
              model:
                description: 'A sequence-classification model: its name on the Hugging Face hub, or a
                  path on a volume. The score is its last logit.'
                maxLength: 1024
                minLength: 1
                type: string
              resources:
                properties:
                  cpu:
                    minimum: 0.001
                    pattern: ^([1-9][0-9]*(\.[0-9]+)?|0?\.[0-9]*[1-9][0-9]*)m?$
                    x-kubernetes-preserve-unknown-fields: true
                    description: Cores to request. The chart's default if omitted.
                  memory:
                    minimum: 1000000
                    pattern: ^(([1-9][0-9]*(\.[0-9]+)?|0?\.[0-9]*[1-9][0-9]*)(k|M|G|T|Ki|Mi|Gi|Ti)|[1-9][0-9]{6,})$
                    x-kubernetes-int-or-string: true
                    description: Memory, as request and limit. The chart's default if omitted.
                  gpu:
                    description: Whole NVIDIA GPUs. The model is loaded on the first.
                    maximum: 64
                    minimum: 0
                    type: integer
                    default: 1
                type: object
                description: What each replica is given.
                default: {}
              allowCpu:
                description: Serve on the CPU when no GPU answers. Otherwise such a replica never becomes
                  ready.
                type: boolean
                default: false
              minReplicas:
                description: The pool runs this many replicas, and at least one.
                maximum: 1000
                minimum: 0
                type: integer
                default: 1
              maxReplicas:
                maximum: 1000
                minimum: 1
                type: integer
                description: The pool never runs more.
              runtimeClassName:
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
                description: For clusters where GPUs need a RuntimeClass, such as `nvidia`.
              podTemplate:
                type: object
                x-kubernetes-preserve-unknown-fields: true
                description: '{metadata, spec}, merged into the pods last, within the same limits as a
                  sandbox''s.'
            required:
            - model
            type: object
            x-kubernetes-validations:
            - fieldPath: .resources.gpu
              message: 'with no GPU, the pool needs allowCpu: true'
              rule: self.resources.gpu > 0 || self.allowCpu
            - fieldPath: .minReplicas
              message: minReplicas is above maxReplicas
              rule: '!has(self.maxReplicas) || self.minReplicas <= self.maxReplicas'
          status:
            description: Whether the pool can score.
            properties:
              replicas:
                description: Pods that exist.
                type: integer
                default: 0
              readyReplicas:
                description: Pods that have loaded the model.
                type: integer
                default: 0
              endpoint:
                type: string
                description: The pool's address inside the cluster.
              conditions:
                description: 'Ready: a replica can score. If none can, its message says why.'
                items:
                  properties:
                    type:
                      description: What the condition is about.
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - 'True'
                      - 'False'
                      type: string
                    reason:
                      description: Why, in one word.
                      type: string
                    message:
                      description: Why, in a sentence.
                      type: string
                    lastTransitionTime:
                      description: When `status` last changed.
                      format: date-time
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - lastTransitionTime
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
            type: object
            default: {}
            x-kubernetes-map-type: atomic
