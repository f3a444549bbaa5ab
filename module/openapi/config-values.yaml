# Generated from src/gpu_control_plane by `make generate`. Do not edit.
x-config-version: 1
type: object
properties:
  highAvailability:
    type: boolean
    description: 'Whether to run two replicas. Unset: the platform decides.'
  managedNodes:
    type: object
    properties:
      labelKey:
        type: string
        pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
        title: a label key, such as example.com/team
        description: The Node label that switches management on or off.
        default: gpu.deckhouse.io/enabled
        x-deckhouse-validations:
        - expression: self != 'gpu.deckhouse.io/known'
          message: 'managedNodes.labelKey: the controller writes that label itself'
      enabledByDefault:
        type: boolean
        description: Whether a node without the label is managed.
        default: true
    description: Which nodes are managed.
    default: {}
  deviceApproval:
    type: object
    properties:
      mode:
        type: string
        enum:
        - Automatic
        - Manual
        - Selector
        description: Which cards are approved while their spec.approved is unset.
        default: Manual
      selector:
        type: object
        properties:
          matchLabels:
            type: object
            additionalProperties:
              type: string
              pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
              title: 'a label value: up to 63 letters, digits, -, _ or .'
            x-keys:
              type: string
              pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
              title: a label key, such as example.com/team
            description: Labels that must have exactly these values.
          matchExpressions:
            type: array
            items:
              type: object
              properties:
                key:
                  type: string
                  pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                  title: a label key, such as example.com/team
                  description: The label to test.
                operator:
                  type: string
                  enum:
                  - DoesNotExist
                  - Exists
                  - In
                  - NotIn
                  description: How to test it.
                values:
                  type: array
                  items:
                    type: string
                    pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                    title: 'a label value: up to 63 letters, digits, -, _ or .'
                  description: The values for In and NotIn.
              required:
              - key
              - operator
            description: Tests that must all pass.
            maxItems: 64
            x-deckhouse-validations:
            - expression: self.all(test, !has(test.operator) || (test.operator in ['In', 'NotIn']) ==
                (has(test.values) && size(test.values) > 0))
              message: 'deviceApproval.selector.matchExpressions: In and NotIn need values, and the other
                operators take none'
        description: In Selector mode, the GPUDevice labels to approve.
    description: The approval policy.
    default: {}
    x-deckhouse-validations:
    - expression: '!has(self.mode) || self.mode != ''Selector'' || has(self.selector)'
      message: 'deviceApproval: selector is required in Selector mode; {} selects every card'
  scheduling:
    type: object
    properties:
      defaultStrategy:
        type: string
        enum:
        - BinPack
        - Spread
        description: How to place pool pods.
        default: Spread
      topologyKey:
        type: string
        pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
        title: a label key, such as example.com/team
        description: The Node label to spread over.
        default: topology.kubernetes.io/zone
    description: Placement hints for pool pods.
    default: {}
  pools:
    type: object
    properties:
      deviceListStrategy:
        type: string
        enum:
        - auto
        - cdi
        - envvar
        - volume-mounts
        description: How a pool's pod gets its cards. auto takes the first of the others that works.
        default: auto
    description: The agent as device plugin.
    default: {}
  inventory:
    type: object
    properties:
      resyncPeriod:
        type: string
        pattern: ^(0|(([0-9]+(?:\.[0-9]*)?|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h))+)$
        title: a duration in s, m or h, such as 30s or 720h
        description: How often unsettled nodes, and 32 others, are planned again.
        default: 30s
        x-deckhouse-validations:
        - expression: type(self) != string || !self.matches(r'^(0|(([0-9]+(?:\.[0-9]*)?|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h))+)$')
            || duration(self) >= duration('1s')
          message: 'inventory.resyncPeriod: must be a duration from 1s to 2562047h'
      retention:
        type: string
        pattern: ^(0|(([0-9]+(?:\.[0-9]*)?|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h))+)$
        title: a duration in s, m or h, such as 30s or 720h
        description: How long decisions outlive a deleted Node or a replaced card.
        default: 720h
        x-deckhouse-validations:
        - expression: type(self) != string || !self.matches(r'^(0|(([0-9]+(?:\.[0-9]*)?|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h))+)$')
            || duration(self) >= duration('0s')
          message: 'inventory.retention: must be a duration from 0s to 2562047h'
      historyRetention:
        type: string
        pattern: ^(0|(([0-9]+(?:\.[0-9]*)?|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h))+)$
        title: a duration in s, m or h, such as 30s or 720h
        description: How long a card's history outlives its newest entry.
        default: 8760h
        x-deckhouse-validations:
        - expression: type(self) != string || !self.matches(r'^(0|(([0-9]+(?:\.[0-9]*)?|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h))+)$')
            || duration(self) >= duration('0s')
          message: 'inventory.historyRetention: must be a duration from 0s to 2562047h'
    description: The timing of the inventory.
    default: {}
  repair:
    type: object
    properties:
      mode:
        type: string
        enum:
        - Evict
        - Reboot
        - Report
        - Reset
        description: What is done about every fault. Each mode adds to the one before it.
        default: Report
      onRequest:
        type: boolean
        description: Whether the chart grants what `gpuctl repair` needs also in a milder mode than Reset.
        default: false
      maxNodes:
        type:
        - integer
        - string
        title: a whole number, 1 or more, or a percentage such as 5%
        minimum: 1
        pattern: ^((100|[1-9]?[0-9])%|[1-9][0-9]{0,8})$
        description: How many GPU nodes may be drained, reset or rebooted at once; at least one.
        default: 5%
      stopAbove:
        type: string
        pattern: ^(100|[1-9]?[0-9])%$
        title: a percentage, such as 20%
        description: Nothing starts while more than this share of GPU nodes, and over 3, have a fault.
        default: 20%
      drainTimeout:
        type: string
        pattern: ^(0|(([0-9]+(?:\.[0-9]*)?|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h))+)$
        title: a duration in s, m or h, such as 30s or 720h
        description: How long the holders of a card may take to leave.
        default: 30m
        x-deckhouse-validations:
        - expression: type(self) != string || !self.matches(r'^(0|(([0-9]+(?:\.[0-9]*)?|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h))+)$')
            || duration(self) >= duration('1s')
          message: 'repair.drainTimeout: must be a duration from 1s to 2562047h'
      maxFaults:
        type: integer
        format: int64
        title: a whole number, 1 or more
        minimum: 1
        description: So many faults within the window make a card ReplacementRequired.
        default: 3
      window:
        type: string
        pattern: ^(0|(([0-9]+(?:\.[0-9]*)?|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h))+)$
        title: a duration in s, m or h, such as 30s or 720h
        description: The time within which maxFaults counts.
        default: 168h
        x-deckhouse-validations:
        - expression: type(self) != string || !self.matches(r'^(0|(([0-9]+(?:\.[0-9]*)?|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h))+)$')
            || duration(self) >= duration('0s')
          message: 'repair.window: must be a duration from 0s to 2562047h'
    description: What is done about a faulted card.
    default: {}
  monitoring:
    type: object
    properties:
      serviceMonitor:
        type: boolean
        description: Whether to install Prometheus and Grafana objects.
        default: true
      labels:
        type: object
        additionalProperties:
          type: string
          pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
          title: 'a label value: up to 63 letters, digits, -, _ or .'
        x-keys:
          type: string
          pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
          title: a label key, such as example.com/team
        description: Labels by which your Prometheus selects those objects.
        default: {}
    description: Prometheus and Grafana.
    default: {}
  isolation:
    type: object
    properties:
      enabled:
        type: boolean
        description: Whether to keep ordinary pods off GPU nodes.
        default: true
      taint:
        type: object
        properties:
          key:
            type: string
            pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
            title: a label key, such as example.com/team
            description: The taint's key.
            default: nvidia.com/gpu
            x-deckhouse-validations:
            - expression: '!self.startsWith(''node.kubernetes.io/'')'
              message: 'isolation.taint.key: Kubernetes adds and removes the taints under node.kubernetes.io/'
          value:
            type: string
            pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
            title: 'a label value: up to 63 letters, digits, -, _ or .'
            description: The taint's value.
            default: present
          effect:
            type: string
            enum:
            - NoSchedule
            - PreferNoSchedule
            description: The taint's effect.
            default: NoSchedule
        description: The taint of GPU nodes.
        default: {}
      extraResources:
        type: array
        items:
          type: string
          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
          title: a resource name, such as example.com/gpu
        description: Further resources that make a pod a GPU pod.
        default: []
      deviceClasses:
        type: array
        items:
          type: string
          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
          title: an object's name, in lower case
        description: The DRA device classes whose claims make a pod a GPU pod, beside our own two.
        default:
        - gpu.nvidia.com
        - mig.nvidia.com
      ignoreDaemonSets:
        type: array
        items:
          type: string
          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?/[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
          title: namespace/name
        description: DaemonSets that the taint may keep off GPU nodes.
        default: []
    description: Taints and tolerations.
    default: {}
  runtimeClassName:
    type: string
    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
    title: an object's name, in lower case
    description: NVIDIA's RuntimeClass, if that runtime is not the default.
  nodeFeatureDiscovery:
    type: object
    properties:
      external:
        type: boolean
        description: NFD runs, but not as a Deckhouse module.
        default: false
    description: How NFD is installed.
    default: {}
  bootstrap:
    type: object
    properties:
      agent:
        type: object
        properties:
          enabled:
            type: boolean
            description: Whether to run it.
            default: true
          image:
            type: string
            pattern: ^\S+$
            title: an image reference
            description: An image to use instead of the default.
        description: Our node agent.
        default: {}
      gfd:
        type: object
        properties:
          enabled:
            type: boolean
            description: Whether to run it.
            default: true
          image:
            type: string
            pattern: ^\S+$
            title: an image reference
            description: An image to use instead of the default.
        description: GPU Feature Discovery.
        default: {}
      dcgm:
        type: object
        properties:
          enabled:
            type: boolean
            description: Whether to run it.
            default: true
          image:
            type: string
            pattern: ^\S+$
            title: an image reference
            description: An image to use instead of the default.
        description: The DCGM hostengine.
        default: {}
      dcgmExporter:
        type: object
        properties:
          enabled:
            type: boolean
            description: Whether to run it.
            default: true
          image:
            type: string
            pattern: ^\S+$
            title: an image reference
            description: An image to use instead of the default.
        description: dcgm-exporter.
        default: {}
      devicePlugin:
        type: object
        properties:
          enabled:
            type: boolean
            description: Whether to run it.
            default: true
          image:
            type: string
            pattern: ^\S+$
            title: an image reference
            description: An image to use instead of the default.
          deviceListStrategy:
            type: string
            enum:
            - envvar
            - volume-mounts
            description: How NVIDIA's runtime learns a container's cards.
            default: envvar
        description: NVIDIA's device plugin.
        default: {}
      migManager:
        type: object
        properties:
          enabled:
            type: boolean
            description: Whether to run it.
            default: true
          image:
            type: string
            pattern: ^\S+$
            title: an image reference
            description: An image to use instead of the default.
          layouts:
            type: object
            additionalProperties:
              type: array
              items:
                type: object
                properties:
                  cards:
                    type: array
                    items:
                      type: integer
                      format: int64
                      title: a whole number, 0 or more
                      minimum: 0
                    description: 'The cards'' indexes. Unset: all.'
                  profiles:
                    type: object
                    additionalProperties:
                      type: integer
                      format: int64
                      title: a whole number, 0 or more
                      minimum: 0
                    x-keys:
                      type: string
                      pattern: ^([0-9]+c\.)?[0-9]+g\.[0-9]+gb([-+][.a-z]+)?$
                      title: a MIG profile, such as 1g.10gb
                    description: 'How many instances of each profile. Unset: MIG is off.'
            x-keys:
              type: string
              pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
              title: 'a label value: up to 63 letters, digits, -, _ or .'
            description: 'What the Node label nvidia.com/mig.config may name. Empty: MIG manager''s own.'
            default: {}
          allowReboot:
            type: boolean
            description: Whether it reboots a node, with no drain, if switching MIG on or off fails.
            default: false
          stopHostServices:
            type: array
            items:
              type: string
              pattern: ^[-_.:@A-Za-z0-9]+\.service$
              title: a systemd unit, such as nvidia-dcgm.service
            description: The node's services to stop during a change. With any, it may stop kubelet too.
            default: []
        description: MIG manager.
        default: {}
        x-deckhouse-validations:
        - expression: '!has(self.layouts) || !(has(self.allowReboot) && self.allowReboot || has(self.stopHostServices)
            && size(self.stopHostServices) > 0) || self.layouts.all(name, [self.layouts[name]].all(layout,
            layout.exists(part, size((has(part.cards) ? part.cards : [])) == 0) || size(layout) > 0 &&
            layout.all(part, part.cards.all(card, card == 0 || layout.exists(other, other.cards.exists(c,
            double(c) + 1.0 == double(card)))))))'
          message: 'bootstrap.migManager: a layout leaves out a card, so MIG manager would never finish
            with it'
        - expression: '!has(self.layouts) || !(has(self.allowReboot) && self.allowReboot || has(self.stopHostServices)
            && size(self.stopHostServices) > 0) || self.layouts.all(name, [self.layouts[name]].all(layout,
            layout.all(a, layout.all(b, (has(a.profiles) && size(a.profiles) > 0) == (has(b.profiles)
            && size(b.profiles) > 0) || size((has(a.cards) ? a.cards : [])) > 0 && size((has(b.cards)
            ? b.cards : [])) > 0 && !a.cards.exists(card, card in b.cards)))))'
          message: 'bootstrap.migManager: a layout turns MIG both on and off for a card'
      migStrategy:
        type: string
        enum:
        - mixed
        - none
        - single
        description: How GFD and NVIDIA's plugin name MIG instances.
        default: mixed
      driverRoot:
        type: string
        pattern: ^/$|^(/[-_A-Za-z0-9][-._A-Za-z0-9]*)+/?$
        title: an absolute path, such as /run/nvidia/driver
        description: 'Where the driver is on a node. Unset: the agent searches, and the others take /.'
    description: What runs on GPU nodes.
    default: {}
    x-deckhouse-validations:
    - expression: '!has(self.driverRoot) || self.driverRoot == ''/'' || !has(self.migManager) || !has(self.migManager.stopHostServices)
        || size(self.migManager.stopHostServices) == 0'
      message: 'bootstrap: migManager.stopHostServices needs a driver in the node''s own root, not in
        driverRoot'
  nodeSelector:
    type: object
    additionalProperties:
      type: string
      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
      title: 'a label value: up to 63 letters, digits, -, _ or .'
    x-keys:
      type: string
      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
      title: a label key, such as example.com/team
    description: The nodes for the controller and the webhook.
    default: {}
  tolerations:
    type: array
    items:
      type: object
      properties:
        key:
          type: string
          pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
          title: a label key, such as example.com/team
          description: 'The taint''s key. Unset: any.'
        operator:
          type: string
          enum:
          - Equal
          - Exists
          description: 'Unset: Equal.'
        value:
          type: string
          pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
          title: 'a label value: up to 63 letters, digits, -, _ or .'
          description: The taint's value, for Equal.
        effect:
          type: string
          enum:
          - NoExecute
          - NoSchedule
          - PreferNoSchedule
          description: 'The taint''s effect. Unset: any.'
        tolerationSeconds:
          type: integer
          format: int64
          title: a whole number, 0 or more
          minimum: 0
          description: How long NoExecute is tolerated.
    description: What the controller and the webhook tolerate.
    default: []
    x-deckhouse-validations:
    - expression: 'self.all(t, has(t.operator) && t.operator == ''Exists'' ? !has(t.value) || t.value
        == '''' : has(t.key))'
      message: 'tolerations: Exists takes no value, and Equal needs a key'
    - expression: self.all(t, !has(t.tolerationSeconds) || has(t.effect) && t.effect == 'NoExecute')
      message: 'tolerations: tolerationSeconds needs the effect NoExecute'
  resources:
    type: object
    properties:
      controller:
        type: object
        properties:
          requests:
            type: object
            properties:
              cpu:
                type: string
                pattern: ^[0-9]+(\.[0-9]+)?(m|[kMGT]|[KMGT]i)?$
                title: a quantity, such as 100m or 1Gi
                description: Processor cores.
                default: 50m
              memory:
                type: string
                pattern: ^[0-9]+(\.[0-9]+)?(m|[kMGT]|[KMGT]i)?$
                title: a quantity, such as 100m or 1Gi
                description: Memory.
                default: 128Mi
            description: What the container is guaranteed.
            default: {}
          limits:
            type: object
            properties:
              cpu:
                type: string
                pattern: ^[0-9]+(\.[0-9]+)?(m|[kMGT]|[KMGT]i)?$
                title: a quantity, such as 100m or 1Gi
                description: Processor cores.
              memory:
                type: string
                pattern: ^[0-9]+(\.[0-9]+)?(m|[kMGT]|[KMGT]i)?$
                title: a quantity, such as 100m or 1Gi
                description: Memory.
                default: 1Gi
            description: What it may use at most.
            default: {}
        description: For the controller.
        default: {}
        x-deckhouse-validations:
        - expression: '!has(self.requests) || !has(self.requests.cpu) || !has(self.limits) || !has(self.limits.cpu)
            || !['''', ''m'', ''k'', ''M'', ''G'', ''T'', ''Ki'', ''Mi'', ''Gi'', ''Ti''].exists(unit,
            [self.requests.cpu, self.limits.cpu].all(amount, amount.matches(''^[1-9][0-9]*'' + unit +
            ''$''))) || size(self.requests.cpu) < size(self.limits.cpu) || size(self.requests.cpu) ==
            size(self.limits.cpu) && self.requests.cpu <= self.limits.cpu'
          message: 'resources.controller: requests.cpu is above its limit'
        - expression: '!has(self.requests) || !has(self.requests.memory) || !has(self.limits) || !has(self.limits.memory)
            || !['''', ''m'', ''k'', ''M'', ''G'', ''T'', ''Ki'', ''Mi'', ''Gi'', ''Ti''].exists(unit,
            [self.requests.memory, self.limits.memory].all(amount, amount.matches(''^[1-9][0-9]*'' + unit
            + ''$''))) || size(self.requests.memory) < size(self.limits.memory) || size(self.requests.memory)
            == size(self.limits.memory) && self.requests.memory <= self.limits.memory'
          message: 'resources.controller: requests.memory is above its limit'
      webhook:
        type: object
        properties:
          requests:
            type: object
            properties:
              cpu:
                type: string
                pattern: ^[0-9]+(\.[0-9]+)?(m|[kMGT]|[KMGT]i)?$
                title: a quantity, such as 100m or 1Gi
                description: Processor cores.
                default: 20m
              memory:
                type: string
                pattern: ^[0-9]+(\.[0-9]+)?(m|[kMGT]|[KMGT]i)?$
                title: a quantity, such as 100m or 1Gi
                description: Memory.
                default: 80Mi
            description: What the container is guaranteed.
            default: {}
          limits:
            type: object
            properties:
              cpu:
                type: string
                pattern: ^[0-9]+(\.[0-9]+)?(m|[kMGT]|[KMGT]i)?$
                title: a quantity, such as 100m or 1Gi
                description: Processor cores.
              memory:
                type: string
                pattern: ^[0-9]+(\.[0-9]+)?(m|[kMGT]|[KMGT]i)?$
                title: a quantity, such as 100m or 1Gi
                description: Memory.
                default: 256Mi
            description: What it may use at most.
            default: {}
        description: For the webhook.
        default: {}
        x-deckhouse-validations:
        - expression: '!has(self.requests) || !has(self.requests.cpu) || !has(self.limits) || !has(self.limits.cpu)
            || !['''', ''m'', ''k'', ''M'', ''G'', ''T'', ''Ki'', ''Mi'', ''Gi'', ''Ti''].exists(unit,
            [self.requests.cpu, self.limits.cpu].all(amount, amount.matches(''^[1-9][0-9]*'' + unit +
            ''$''))) || size(self.requests.cpu) < size(self.limits.cpu) || size(self.requests.cpu) ==
            size(self.limits.cpu) && self.requests.cpu <= self.limits.cpu'
          message: 'resources.webhook: requests.cpu is above its limit'
        - expression: '!has(self.requests) || !has(self.requests.memory) || !has(self.limits) || !has(self.limits.memory)
            || !['''', ''m'', ''k'', ''M'', ''G'', ''T'', ''Ki'', ''Mi'', ''Gi'', ''Ti''].exists(unit,
            [self.requests.memory, self.limits.memory].all(amount, amount.matches(''^[1-9][0-9]*'' + unit
            + ''$''))) || size(self.requests.memory) < size(self.limits.memory) || size(self.requests.memory)
            == size(self.limits.memory) && self.requests.memory <= self.limits.memory'
          message: 'resources.webhook: requests.memory is above its limit'
      agent:
        type: object
        properties:
          requests:
            type: object
            properties:
              cpu:
                type: string
                pattern: ^[0-9]+(\.[0-9]+)?(m|[kMGT]|[KMGT]i)?$
                title: a quantity, such as 100m or 1Gi
                description: Processor cores.
                default: 10m
              memory:
                type: string
                pattern: ^[0-9]+(\.[0-9]+)?(m|[kMGT]|[KMGT]i)?$
                title: a quantity, such as 100m or 1Gi
                description: Memory.
                default: 96Mi
            description: What the container is guaranteed.
            default: {}
          limits:
            type: object
            properties:
              cpu:
                type: string
                pattern: ^[0-9]+(\.[0-9]+)?(m|[kMGT]|[KMGT]i)?$
                title: a quantity, such as 100m or 1Gi
                description: Processor cores.
              memory:
                type: string
                pattern: ^[0-9]+(\.[0-9]+)?(m|[kMGT]|[KMGT]i)?$
                title: a quantity, such as 100m or 1Gi
                description: Memory.
                default: 1Gi
            description: What it may use at most.
            default: {}
        description: For the agent, with its CUDA check.
        default: {}
        x-deckhouse-validations:
        - expression: '!has(self.requests) || !has(self.requests.cpu) || !has(self.limits) || !has(self.limits.cpu)
            || !['''', ''m'', ''k'', ''M'', ''G'', ''T'', ''Ki'', ''Mi'', ''Gi'', ''Ti''].exists(unit,
            [self.requests.cpu, self.limits.cpu].all(amount, amount.matches(''^[1-9][0-9]*'' + unit +
            ''$''))) || size(self.requests.cpu) < size(self.limits.cpu) || size(self.requests.cpu) ==
            size(self.limits.cpu) && self.requests.cpu <= self.limits.cpu'
          message: 'resources.agent: requests.cpu is above its limit'
        - expression: '!has(self.requests) || !has(self.requests.memory) || !has(self.limits) || !has(self.limits.memory)
            || !['''', ''m'', ''k'', ''M'', ''G'', ''T'', ''Ki'', ''Mi'', ''Gi'', ''Ti''].exists(unit,
            [self.requests.memory, self.limits.memory].all(amount, amount.matches(''^[1-9][0-9]*'' + unit
            + ''$''))) || size(self.requests.memory) < size(self.limits.memory) || size(self.requests.memory)
            == size(self.limits.memory) && self.requests.memory <= self.limits.memory'
          message: 'resources.agent: requests.memory is above its limit'
    description: Processor and memory for our pods.
    default: {}
