# Generated from operator/rollcage/api by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: rolloutruns.rollcage.dev
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: rollcage.dev
  scope: Namespaced
  names:
    kind: RolloutRun
    plural: rolloutruns
    singular: rolloutrun
    shortNames:
    - rrun
    - rruns
    categories:
    - rollcage
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Batches
      type: integer
      jsonPath: .status.batches
    - name: Cost
      type: number
      jsonPath: .status.spent.cost
    - name: Limit
      type: number
      jsonPath: .spec.spendLimit.cost
    - name: Currency
      type: string
      jsonPath: .status.currency
    - name: GPU Seconds
      type: number
      jsonPath: .status.spent.gpuSeconds
    - name: GPU Hour Limit
      type: number
      jsonPath: .spec.spendLimit.gpuHours
      priority: 1
    - name: Run
      type: string
      jsonPath: .spec.run
      priority: 1
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        description: A run's spend limits and its spending. Its first batch creates one, if there is none.
        required:
        - spec
        x-kubernetes-validations:
        - rule: self.metadata.name.matches('^.{1,63}$')
          message: 'metadata.name is a label''s value: 63 characters at most'
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: The limits. They can be changed at any time.
            properties:
              run:
                maxLength: 256
                minLength: 1
                type: string
                description: The `run` of its batches. This object's name if omitted.
              spendLimit:
                description: For all its batches together. Once it is reached, their unfinished episodes
                  end as Cancelled/SpendLimit, and so do those of new batches.
                properties:
                  cost:
                    minimum: 0
                    type: number
                    description: In the rate card's currency, with tax.
                  gpuHours:
                    minimum: 0
                    type: number
                    description: Hours of whole GPUs.
                type: object
              stages:
                additionalProperties:
                  properties:
                    spendLimit:
                      description: For the run's batches that have this `stage`, together.
                      properties:
                        cost:
                          minimum: 0
                          type: number
                          description: In the rate card's currency, with tax.
                        gpuHours:
                          minimum: 0
                          type: number
                          description: Hours of whole GPUs.
                      type: object
                  type: object
                maxProperties: 64
                type: object
                description: Limits by a batch's `stage`.
            type: object
            x-kubernetes-validations:
            - fieldPath: .run
              message: cannot be changed; create a new resource instead
              rule: has(self.run) == has(oldSelf.run) && (!has(self.run) || self.run == oldSelf.run)
          status:
            description: What the run has spent, with the batches that have been deleted.
            properties:
              spent:
                description: By all its batches. Those that are still running may have spent more.
                properties:
                  podSeconds:
                    description: Seconds of pods.
                    type: number
                    default: 0
                  cpuSeconds:
                    description: Seconds of cores.
                    type: number
                    default: 0
                  memoryGibSeconds:
                    description: Seconds of GiB of memory.
                    type: number
                    default: 0
                  diskGibSeconds:
                    description: Seconds of GiB of disk.
                    type: number
                    default: 0
                  gpuSeconds:
                    description: Seconds of whole GPUs.
                    type: number
                    default: 0
                  cost:
                    type: number
                    description: With tax. Absent if no offer of the rate card applies.
                  energyWh:
                    type: number
                    description: Watt-hours.
                  carbonGrams:
                    type: number
                    description: Of CO2 equivalent. Absent unless the chart has the grid's intensity.
                type: object
              stages:
                additionalProperties:
                  description: What was requested, times the time for which a node held it.
                  properties:
                    podSeconds:
                      description: Seconds of pods.
                      type: number
                      default: 0
                    cpuSeconds:
                      description: Seconds of cores.
                      type: number
                      default: 0
                    memoryGibSeconds:
                      description: Seconds of GiB of memory.
                      type: number
                      default: 0
                    diskGibSeconds:
                      description: Seconds of GiB of disk.
                      type: number
                      default: 0
                    gpuSeconds:
                      description: Seconds of whole GPUs.
                      type: number
                      default: 0
                    cost:
                      type: number
                      description: With tax. Absent if no offer of the rate card applies.
                    energyWh:
                      type: number
                      description: Watt-hours.
                    carbonGrams:
                      type: number
                      description: Of CO2 equivalent. Absent unless the chart has the grid's intensity.
                  type: object
                type: object
                description: The same, by `stage`.
              currency:
                type: string
                description: Of every cost. Absent with no rate card.
              batches:
                description: Batches that have been counted.
                type: integer
                default: 0
              counted:
                items:
                  properties:
                    name:
                      description: The batch's name.
                      type: string
                    uid:
                      description: Its UID.
                      type: string
                    spent:
                      description: How much of the run's spending is its own.
                      properties:
                        podSeconds:
                          description: Seconds of pods.
                          type: number
                          default: 0
                        cpuSeconds:
                          description: Seconds of cores.
                          type: number
                          default: 0
                        memoryGibSeconds:
                          description: Seconds of GiB of memory.
                          type: number
                          default: 0
                        diskGibSeconds:
                          description: Seconds of GiB of disk.
                          type: number
                          default: 0
                        gpuSeconds:
                          description: Seconds of whole GPUs.
                          type: number
                          default: 0
                        cost:
                          type: number
                          description: With tax. Absent if no offer of the rate card applies.
                        energyWh:
                          type: number
                          description: Watt-hours.
                        carbonGrams:
                          type: number
                          description: Of CO2 equivalent. Absent unless the chart has the grid's intensity.
                      type: object
                  required:
                  - name
                  - uid
                  - spent
                  type: object
                type: array
                description: The batches whose spending may still grow.
            type: object
            default: {}
            x-kubernetes-map-type: atomic
