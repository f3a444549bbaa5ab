# Generated from src/gpu_control_plane by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gpudevices.gpu.deckhouse.io
  labels:
    module: gpu-control-plane
spec:
  group: gpu.deckhouse.io
  scope: Cluster
  names:
    kind: GPUDevice
    plural: gpudevices
    singular: gpudevice
    shortNames:
    - gdev
    categories:
    - gpu
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Node
      type: string
      jsonPath: .status.nodeName
    - name: Product
      type: string
      jsonPath: .status.hardware.product
    - name: Memory-MiB
      type: integer
      jsonPath: .status.hardware.memoryMiB
    - name: State
      type: string
      jsonPath: .status.state
    - name: Pool
      type: string
      jsonPath: .status.pools[0].name
    - name: Approved
      type: boolean
      jsonPath: .status.approved
    - name: Address
      type: string
      jsonPath: .status.hardware.pci.address
      priority: 1
    - name: UUID
      type: string
      jsonPath: .status.hardware.uuid
      priority: 1
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: One physical NVIDIA card. The controller creates it; its spec is the administrator's.
        type: object
        properties:
          apiVersion:
            type: string
            description: The version of this object's schema.
          kind:
            type: string
            description: The kind of this object.
          metadata:
            type: object
          spec:
            type: object
            properties:
              approved:
                type: boolean
                description: 'Whether pools may use the card. Unset: the approval policy decides.'
              cordoned:
                type: boolean
                description: Marks the card as out of service.
              acknowledgedFault:
                type: string
                description: The status.fault.id of one fault that has been dealt with.
                maxLength: 253
              cordonReason:
                type: string
                description: Why the card is cordoned.
                maxLength: 253
              repairFault:
                type: string
                description: The status.fault.id of one fault to repair, in any mode.
                maxLength: 253
              uuid:
                type: string
                description: 'For a manifest: the decisions apply only to this card.'
                pattern: ^GPU-[-0-9A-Za-z]{1,59}$
              migLayout:
                type: array
                items:
                  type: object
                  properties:
                    profile:
                      type: string
                      pattern: ^([0-9]+c\.)?[0-9]+g\.[0-9]+gb([-+][.a-z]+)?$
                      title: a MIG profile, such as 1g.10gb
                      description: The profile, such as 1g.10gb.
                      maxLength: 63
                    count:
                      type: integer
                      format: int64
                      description: How many instances of it.
                      minimum: 1
                      maximum: 64
                  required:
                  - profile
                  - count
                maxItems: 64
                description: 'The MIG instances that the card is to have. []: MIG off. Unset: a pool decides.'
            description: The administrator's decisions. The controller only restores them.
            default: {}
          status:
            type: object
            properties:
              nodeName:
                type: string
                description: The node that holds the card.
              managed:
                type: boolean
                description: Whether the node is managed.
              approved:
                type: boolean
                description: spec.approved, or else the policy's answer.
              state:
                type: string
                enum:
                - Faulted
                - Cordoned
                - InUse
                - Assigned
                - Ready
                - Discovered
                description: The first that applies of Faulted, Cordoned, InUse, Assigned, Ready, Discovered.
              pools:
                type: array
                items:
                  type: object
                  properties:
                    name:
                      type: string
                      description: The pool.
                    resourceName:
                      type: string
                      description: The resource that pods request.
                    slicesPerUnit:
                      type: integer
                      format: int64
                      description: How many pods may share a unit.
                    phase:
                      type: string
                      enum:
                      - Offered
                      - Waiting
                      description: Whether pods can get the card yet.
                    message:
                      type: string
                      description: What the card waits for.
                    migProfile:
                      type: string
                      description: 'The instances that it takes. Unset: the card.'
                    offered:
                      type: integer
                      format: int64
                      description: How many units of the resource the agent offers here.
                    used:
                      type: integer
                      format: int64
                      description: How many of those pods hold.
                    withheld:
                      type: boolean
                      description: The pool's namespaceSelector is not in force, so the agent may not
                        offer it.
                  required:
                  - name
                  - resourceName
                  - slicesPerUnit
                  - phase
                description: The pools that the card is in.
              holders:
                type: array
                items:
                  type: object
                  properties:
                    namespace:
                      type: string
                      description: The pod's namespace.
                    pod:
                      type: string
                      description: The pod's name.
                    container:
                      type: string
                      description: The container that was given the card.
                    resource:
                      type: string
                      description: The resource that it asked for.
                    share:
                      type: string
                      description: 'Its part of the card, such as 1/4. Unset: the whole card.'
                    claim:
                      type: string
                      description: Under DRA, the ResourceClaim that it holds the card through.
                    migProfile:
                      type: string
                      description: Under DRA, the profile of the MIG instance that it holds.
                  required:
                  - namespace
                  - pod
                description: The containers that hold the card.
              draDevices:
                type: array
                items:
                  type: object
                  properties:
                    name:
                      type: string
                      description: Its name in the node's ResourceSlices.
                    migProfile:
                      type: string
                      description: 'The profile of a MIG instance. Unset: the whole card.'
                  required:
                  - name
                description: What NVIDIA's DRA driver last published of the card.
              fault:
                type: object
                properties:
                  id:
                    type: string
                    description: Names this one occurrence.
                  reason:
                    type: string
                    description: The kind of fault, in CamelCase.
                  message:
                    type: string
                    description: What the agent saw.
                  since:
                    type: string
                    format: date-time
                    description: When the controller first saw it.
                  remedy:
                    type: string
                    description: 'What fixes it: Reset, Reboot, Inspect or Replace.'
                  resets:
                    type: integer
                    format: int64
                    description: How many resets the agent has begun for this fault.
                  resetResult:
                    type: string
                    description: How the last reset stands, or why none can begin.
                  resetMessage:
                    type: string
                    description: What the agent says of that.
                description: Why the card is Faulted.
              repair:
                type: object
                properties:
                  step:
                    type: string
                    enum:
                    - Waiting
                    - Draining
                    - Drained
                    - Resetting
                    - Verifying
                    - RebootRequired
                    - ReplacementRequired
                    - Blocked
                    description: How far the repair has come.
                  faultID:
                    type: string
                    description: The fault that is being repaired.
                  since:
                    type: string
                    format: date-time
                    description: When this step began.
                  message:
                    type: string
                    description: What the step does, or what it waits for.
                  attempts:
                    type: integer
                    format: int64
                    description: How many resets have been asked for.
                  started:
                    type: boolean
                    description: Whether the budget has admitted it.
                  retryAt:
                    type: string
                    format: date-time
                    description: When a step that missed its deadline is tried again.
                  rebootFrom:
                    type: string
                    description: The Node's boot id when a reboot was found necessary.
                  handedOver:
                    type: boolean
                    description: Whether that reboot is handed to kured or its like.
                required:
                - step
                - faultID
                - since
                description: The repair of that fault.
              migLayout:
                type: array
                items:
                  type: object
                  properties:
                    profile:
                      type: string
                      pattern: ^([0-9]+c\.)?[0-9]+g\.[0-9]+gb([-+][.a-z]+)?$
                      title: a MIG profile, such as 1g.10gb
                      description: The profile, such as 1g.10gb.
                      maxLength: 63
                    count:
                      type: integer
                      format: int64
                      description: How many instances of it.
                      minimum: 1
                      maximum: 64
                  required:
                  - profile
                  - count
                maxItems: 64
                description: 'The layout that the agent is to keep: the spec''s, or a pool''s.'
              hardware:
                type: object
                properties:
                  uuid:
                    type: string
                    description: The UUID that the driver gives the card.
                  serial:
                    type: string
                    description: The serial number of the board.
                  product:
                    type: string
                    description: The product name.
                  architecture:
                    type: string
                    description: The architecture, such as Hopper.
                  memoryMiB:
                    type: integer
                    format: int64
                    description: The card's memory in MiB.
                  computeCapability:
                    type: string
                    description: The CUDA compute capability.
                  precision:
                    type: array
                    items:
                      type: string
                    description: The number formats that it computes in.
                  pci:
                    type: object
                    properties:
                      address:
                        type: string
                        description: The address with its domain, as in sysfs.
                      vendor:
                        type: string
                        description: 'The vendor id: 10de.'
                      device:
                        type: string
                        description: The device id, in four hexadecimal digits.
                      class:
                        type: string
                        description: 0300 (VGA) or 0302 (3D controller).
                      numaNode:
                        type: integer
                        format: int64
                        description: The NUMA node that the card is attached to.
                      driver:
                        type: string
                        description: 'The bound kernel driver: nvidia, vfio-pci, ...'
                      virtualFunctions:
                        type: integer
                        format: int64
                        description: The SR-IOV virtual functions that are enabled.
                    description: Where and what the card is on the PCI bus.
                  mig:
                    type: object
                    properties:
                      capable:
                        type: boolean
                        description: Whether the card can be partitioned.
                      enabled:
                        type: boolean
                        description: Whether MIG mode is on.
                      profilesSupported:
                        type: array
                        items:
                          type: string
                        description: The profiles that the card supports. Without the agent, only those
                          in use.
                      instances:
                        type: array
                        items:
                          type: object
                          properties:
                            profile:
                              type: string
                              description: The instance's profile, such as 1g.10gb.
                            uuid:
                              type: string
                              description: The instance's UUID.
                            start:
                              type: integer
                              format: int64
                              description: The first of its memory slices.
                          required:
                          - profile
                          - uuid
                        description: The instances that exist now.
                      placements:
                        type: array
                        items:
                          type: string
                        description: Each profile, and the memory slices where it can be, as start:size.
                    description: Multi-Instance GPU support and use.
                description: What is known of the card.
              conditions:
                type: array
                items:
                  type: object
                  properties:
                    type:
                      type: string
                      description: What the condition is about.
                    status:
                      type: string
                      enum:
                      - 'False'
                      - 'True'
                      - Unknown
                      description: Unknown means that nothing has reported.
                    reason:
                      type: string
                      description: The cause, in CamelCase.
                    message:
                      type: string
                      description: The cause and the remedy, for people.
                    lastTransitionTime:
                      type: string
                      format: date-time
                      description: When status last changed.
                    observedGeneration:
                      type: integer
                      format: int64
                      description: The metadata.generation that was judged.
                  required:
                  - type
                  - status
                description: What holds now, and why. Conditions that others add are kept.
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - type
            description: What the controller found.
        x-kubernetes-validations:
        - rule: self.metadata.name.matches('^(.+)-gpu-(0|[1-9][0-9]{0,4})$')
          message: a GPUDevice is named <node>-gpu-<slot>
