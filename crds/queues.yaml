# Generated from src/api by `UPDATE_CRDS=1 cargo test --test chart generated`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: queues.evenkeel.dev
spec:
  group: evenkeel.dev
  names:
    categories:
    - evenkeel
    kind: Queue
    plural: queues
    singular: queue
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.summary.parent
      name: Parent
      type: string
    - jsonPath: .status.summary.guarantee
      name: Guarantee
      type: string
    - jsonPath: .status.summary.used
      name: Used
      type: string
    - jsonPath: .status.summary.runningPods
      name: Running
      type: integer
    - jsonPath: .status.summary.waitingPods
      name: Waiting
      type: integer
    - jsonPath: .status.summary.status
      name: Status
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A team's share of the cluster. Queues form a tree under the implicit queue
          named root.
        properties:
          spec:
            default: {}
            description: What the queue is guaranteed, how far it may grow, and how it treats its pods.
            properties:
              capacity:
                description: The guarantee on the default partition. Without it the queue may only borrow.
                properties:
                  percent:
                    description: Of the parent's guarantee. May have decimals.
                    maximum: 100.0
                    minimum: 0.0
                    type: number
                  resources:
                    additionalProperties:
                      maxLength: 40
                      minimum: 0.0
                      pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,3})?$
                      x-kubernetes-int-or-string: true
                    description: |-
                      Absolute amounts. A resource that is not named takes percent or weight if given, else the largest fraction
                      among the named ones.
                    maxProperties: 64
                    type: object
                  weight:
                    description: Siblings with weights split what percents and absolute amounts leave.
                    maximum: 1000000.0
                    minimum: 0.0
                    type: number
                type: object
                x-kubernetes-validations:
                - fieldPath: .weight
                  message: give percent or weight, not both
                  rule: "!(has(self.percent) && has(self.weight))"
              disablePreemption:
                description: |-
                  The queue's pods are never evicted, and a leaf stops at its guarantee unless maxCapacity says otherwise.
                  Default false. Inherited.
                type: boolean
              evictionNotice:
                description: >-
                  Warning that the queue's pods get before an eviction; withdrawn if the need
                  passes. Default 0s. Inherited.
                maxLength: 32
                pattern: ^(0|([0-9]{1,5}(\.[0-9]{1,3})?(ms|s|m|h))+)$
                type: string
              intraQueueOrder:
                description: |-
                  UserLimitFirst (default), or PriorityFirst: a user within their share may also evict any user's pods of lower
                  priority. Inherited.
                enum:
                - UserLimitFirst
                - PriorityFirst
                type: string
              intraQueuePreemption:
                description: >-
                  The queue's users and applications may evict each other. Default false.
                  Inherited.
                type: boolean
              maxCapacity:
                description: |-
                  The ceiling. A percent covers every partition; resources, only the default one. Default: none, but a protected
                  leaf stops at its guarantee.
                properties:
                  percent:
                    description: >-
                      Of the parent's ceiling. Zero bars the queue; any other percent admits its
                      first pod, whatever its size.
                    maximum: 100.0
                    minimum: 0.0
                    type: number
                  resources:
                    additionalProperties:
                      maxLength: 40
                      minimum: 0.0
                      pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,3})?$
                      x-kubernetes-int-or-string: true
                    description: Absolute amounts. A resource that is not named takes percent if given.
                    maxProperties: 64
                    type: object
                type: object
              maxLeaderPercent:
                description: |-
                  Cap on leaders that start their own workers, such as Spark drivers: of the queue's ceiling in free room, of
                  its guarantee to evict. One is always allowed. Default 50. Inherited.
                maximum: 100.0
                minimum: 0.0
                type: number
              minRuntime:
                description: How long the queue's pods run before they can be evicted. Default 0s. Inherited.
                maxLength: 32
                pattern: ^(0|([0-9]{1,5}(\.[0-9]{1,3})?(ms|s|m|h))+)$
                type: string
              minimumUserLimitPercent:
                description: No user's share is less than this much of the queue. Default 0. Inherited.
                maximum: 100.0
                minimum: 0.0
                type: number
              mode:
                description: |-
                  Enforce (default), or Observe: report what would happen, but gate and evict none of the queue's pods, and
                  evict nobody for them. Inherited.
                enum:
                - Enforce
                - Observe
                type: string
              ordering:
                description: |-
                  Fair (default): the lightest user and application go first and the heaviest pay. Fifo: the oldest go first and
                  the youngest pay. Inherited.
                enum:
                - Fair
                - Fifo
                type: string
              parent:
                description: The queue that this one takes its share from. Default root.
                maxLength: 63
                minLength: 1
                type: string
              partitions:
                additionalProperties:
                  properties:
                    capacity:
                      description: The guarantee on this partition.
                      properties:
                        percent:
                          description: Of the parent's guarantee. May have decimals.
                          maximum: 100.0
                          minimum: 0.0
                          type: number
                        resources:
                          additionalProperties:
                            maxLength: 40
                            minimum: 0.0
                            pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,3})?$
                            x-kubernetes-int-or-string: true
                          description: |-
                            Absolute amounts. A resource that is not named takes percent or weight if given, else the largest fraction
                            among the named ones.
                          maxProperties: 64
                          type: object
                        weight:
                          description: Siblings with weights split what percents and absolute amounts leave.
                          maximum: 1000000.0
                          minimum: 0.0
                          type: number
                      type: object
                      x-kubernetes-validations:
                      - fieldPath: .weight
                        message: give percent or weight, not both
                        rule: "!(has(self.percent) && has(self.weight))"
                    disablePreemption:
                      description: |-
                        The queue's pods are never evicted, and a leaf stops at its guarantee unless maxCapacity says otherwise.
                        Default false. Inherited.
                      type: boolean
                    evictionNotice:
                      description: >-
                        Warning that the queue's pods get before an eviction; withdrawn if the need
                        passes. Default 0s. Inherited.
                      maxLength: 32
                      pattern: ^(0|([0-9]{1,5}(\.[0-9]{1,3})?(ms|s|m|h))+)$
                      type: string
                    intraQueueOrder:
                      description: |-
                        UserLimitFirst (default), or PriorityFirst: a user within their share may also evict any user's pods of lower
                        priority. Inherited.
                      enum:
                      - UserLimitFirst
                      - PriorityFirst
                      type: string
                    intraQueuePreemption:
                      description: >-
                        The queue's users and applications may evict each other. Default false.
                        Inherited.
                      type: boolean
                    maxCapacity:
                      description: The ceiling on this partition. What it leaves open takes the queue-wide percent.
                      properties:
                        percent:
                          description: >-
                            Of the parent's ceiling. Zero bars the queue; any other percent admits its
                            first pod, whatever its size.
                          maximum: 100.0
                          minimum: 0.0
                          type: number
                        resources:
                          additionalProperties:
                            maxLength: 40
                            minimum: 0.0
                            pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,3})?$
                            x-kubernetes-int-or-string: true
                          description: Absolute amounts. A resource that is not named takes percent if given.
                          maxProperties: 64
                          type: object
                      type: object
                    maxLeaderPercent:
                      description: |-
                        Cap on leaders that start their own workers, such as Spark drivers: of the queue's ceiling in free room, of
                        its guarantee to evict. One is always allowed. Default 50. Inherited.
                      maximum: 100.0
                      minimum: 0.0
                      type: number
                    minRuntime:
                      description: How long the queue's pods run before they can be evicted. Default 0s. Inherited.
                      maxLength: 32
                      pattern: ^(0|([0-9]{1,5}(\.[0-9]{1,3})?(ms|s|m|h))+)$
                      type: string
                    minimumUserLimitPercent:
                      description: No user's share is less than this much of the queue. Default 0. Inherited.
                      maximum: 100.0
                      minimum: 0.0
                      type: number
                    mode:
                      description: |-
                        Enforce (default), or Observe: report what would happen, but gate and evict none of the queue's pods, and
                        evict nobody for them. Inherited.
                      enum:
                      - Enforce
                      - Observe
                      type: string
                    ordering:
                      description: |-
                        Fair (default): the lightest user and application go first and the heaviest pay. Fifo: the oldest go first and
                        the youngest pay. Inherited.
                      enum:
                      - Fair
                      - Fifo
                      type: string
                    preemptionDelay:
                      description: >-
                        How long the queue's pods wait before they evict, such as 2m. Default 0s.
                        Inherited.
                      maxLength: 32
                      pattern: ^(0|([0-9]{1,5}(\.[0-9]{1,3})?(ms|s|m|h))+)$
                      type: string
                    rebalance:
                      description: >-
                        The queue may evict to grow past its guarantee, up to its fair share. Default
                        false. Inherited.
                      type: boolean
                    state:
                      description: "Running (default), or Stopped: refuse new applications and let the rest finish. Inherited."
                      enum:
                      - Running
                      - Stopped
                      type: string
                    submitters:
                      description: |-
                        Who may create pods and workloads for the queue. Default: anyone who may in its namespaces. Inherited as a
                        whole.
                      properties:
                        groups:
                          description: Groups whose members may submit.
                          items:
                            type: string
                          maxItems: 10000
                          type: array
                        users:
                          description: >-
                            Names as the API server authenticates them, such as
                            `system:serviceaccount:ci:runner`. `*` is anyone.
                          items:
                            type: string
                          maxItems: 10000
                          type: array
                      type: object
                    userLimitFactor:
                      description: "One user's cap, as a multiple of the queue's guarantee. Default: no cap. Inherited."
                      maximum: 1000000.0
                      minimum: 0.0
                      type: number
                    userWeights:
                      additionalProperties:
                        maximum: 1000000.0
                        minimum: 0.0
                        type: number
                      description: Each user's weight in the queue. Default 1. Inherited as a whole.
                      maxProperties: 10000
                      type: object
                  type: object
                  x-kubernetes-validations:
                  - fieldPath: .intraQueuePreemption
                    message: "cannot be true beside disablePreemption: true"
                    rule: "!(has(self.disablePreemption) && self.disablePreemption && has(self.intraQueuePreemption) && self.intraQueuePreemption)"
                description: |-
                  Guarantee, ceiling and settings on each Partition, by its name. On one that is not listed the queue has no
                  guarantee but may borrow.
                maxProperties: 256
                type: object
              preemptionDelay:
                description: >-
                  How long the queue's pods wait before they evict, such as 2m. Default 0s.
                  Inherited.
                maxLength: 32
                pattern: ^(0|([0-9]{1,5}(\.[0-9]{1,3})?(ms|s|m|h))+)$
                type: string
              priority:
                description: >-
                  Among siblings, a higher priority is served first and keeps borrowed room
                  longest. Default 0.
                format: int32
                maximum: 2147483647.0
                minimum: -2147483648.0
                type: integer
              rebalance:
                description: >-
                  The queue may evict to grow past its guarantee, up to its fair share. Default
                  false. Inherited.
                type: boolean
              state:
                description: "Running (default), or Stopped: refuse new applications and let the rest finish. Inherited."
                enum:
                - Running
                - Stopped
                type: string
              submitters:
                description: |-
                  Who may create pods and workloads for the queue. Default: anyone who may in its namespaces. Inherited as a
                  whole.
                properties:
                  groups:
                    description: Groups whose members may submit.
                    items:
                      type: string
                    maxItems: 10000
                    type: array
                  users:
                    description: >-
                      Names as the API server authenticates them, such as
                      `system:serviceaccount:ci:runner`. `*` is anyone.
                    items:
                      type: string
                    maxItems: 10000
                    type: array
                type: object
              userLimitFactor:
                description: "One user's cap, as a multiple of the queue's guarantee. Default: no cap. Inherited."
                maximum: 1000000.0
                minimum: 0.0
                type: number
              userWeights:
                additionalProperties:
                  maximum: 1000000.0
                  minimum: 0.0
                  type: number
                description: Each user's weight in the queue. Default 1. Inherited as a whole.
                maxProperties: 10000
                type: object
            type: object
            x-kubernetes-validations:
            - fieldPath: .intraQueuePreemption
              message: "cannot be true beside disablePreemption: true"
              rule: "!(has(self.disablePreemption) && self.disablePreemption && has(self.intraQueuePreemption) && self.intraQueuePreemption)"
          status:
            description: What the queue is owed and what it uses, as the controller last saw it.
            properties:
              conditions:
                default: []
                description: Ready is always present. Every other condition is listed only while it is true.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              partitions:
                additionalProperties:
                  properties:
                    ceiling:
                      additionalProperties:
                        type: string
                      default: {}
                      description: What it cannot grow past. A resource that is not listed has no ceiling.
                      type: object
                    guarantee:
                      additionalProperties:
                        type: string
                      default: {}
                      description: What the queue can always get back.
                      type: object
                    ideal:
                      additionalProperties:
                        type: string
                      default: {}
                      description: Its fair share, given what every queue wants now.
                      type: object
                    settings:
                      additionalProperties:
                        properties:
                          from:
                            default: ""
                            description: "Where it is written: QUEUE, QUEUE/PARTITION for a queue's entry for this partition, or (default)."
                            type: string
                          value:
                            default: ""
                            description: The value, as text.
                            type: string
                        type: object
                      default: {}
                      description: The settings in force, by name.
                      type: object
                    used:
                      additionalProperties:
                        type: string
                      default: {}
                      description: What its pods on this partition request.
                      type: object
                    users:
                      description: The heaviest users of a leaf, ten at most.
                      items:
                        properties:
                          name:
                            default: ""
                            description: The user.
                            type: string
                          share:
                            additionalProperties:
                              type: string
                            default: {}
                            description: Their fair part of the queue.
                            type: object
                          used:
                            additionalProperties:
                              type: string
                            default: {}
                            description: What their pods request.
                            type: object
                        type: object
                      type: array
                    waiting:
                      additionalProperties:
                        type: string
                      default: {}
                      description: What its waiting pods request here.
                      type: object
                  type: object
                default: {}
                description: The queue's standing on each partition, by its name.
                type: object
              summary:
                default:
                  guarantee: ""
                  parent: ""
                  runningPods: 0
                  status: ""
                  used: ""
                  waitingPods: 0
                description: The columns of kubectl get queues.
                properties:
                  guarantee:
                    default: ""
                    description: The guarantee, summed over all partitions.
                    type: string
                  parent:
                    default: ""
                    description: The queue above this one.
                    type: string
                  runningPods:
                    default: 0
                    description: Pods that have a node.
                    format: int64
                    type: integer
                  status:
                    default: ""
                    description: Active, or the reason of the condition that most needs attention.
                    type: string
                  used:
                    default: ""
                    description: What the queue's pods request, summed over all partitions.
                    type: string
                  waitingPods:
                    default: 0
                    description: Pods that have none yet.
                    format: int64
                    type: integer
                type: object
            type: object
        required: []
        title: Queue
        type: object
        x-kubernetes-validations:
        - message: "metadata.name must fit in a label: at most 63 lower-case letters, digits, dashes and dots"
          rule: size(self.metadata.name) <= 63
        - fieldPath: .spec.parent
          message: a queue cannot be its own parent
          rule: "!has(self.spec.parent) || self.spec.parent != self.metadata.name"
        - fieldPath: .spec.parent
          message: root is the whole cluster, so it takes no parent, capacity or maxCapacity
          rule: self.metadata.name != 'root' || !has(self.spec.parent)
        - fieldPath: .spec.capacity
          message: root is the whole cluster, so it takes no parent, capacity or maxCapacity
          rule: self.metadata.name != 'root' || !has(self.spec.capacity)
        - fieldPath: .spec.maxCapacity
          message: root is the whole cluster, so it takes no parent, capacity or maxCapacity
          rule: self.metadata.name != 'root' || !has(self.spec.maxCapacity)
        - fieldPath: .spec.partitions
          message: root is the whole cluster, so it takes no parent, capacity or maxCapacity
          rule: >-
            self.metadata.name != 'root' || !has(self.spec.partitions) ||
            self.spec.partitions.all(name, !has(self.spec.partitions[name].capacity) &&
            !has(self.spec.partitions[name].maxCapacity))
    served: true
    storage: true
    subresources:
      status: {}
