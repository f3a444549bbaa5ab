# Generated from src/gpu_control_plane by `make generate`. Do not edit.
# Our own image.
image:
  # Where `make image` pushed it, without the tag. Plain Helm needs this or imageMirror.
  repository: ""
  # Unset: the chart's appVersion.
  tag: ""
  # Used instead of the tag.
  digest: ""
  # When kubelet pulls it. One of Always, IfNotPresent, Never.
  pullPolicy: "IfNotPresent"
# HOST[/PATH] to pull our image and NVIDIA's from, instead of their registries.
imageMirror: ""
# For every image.
imagePullSecrets: []
# https://HOST:PORT of a webhook outside the cluster, to call instead of our Service.
webhookURL: ""
# The settings.
gpuControlPlane:
  # Whether to run two replicas. Unset: the platform decides.
  # highAvailability:
  # Which nodes are managed.
  managedNodes:
    # The Node label that switches management on or off.
    labelKey: "gpu.deckhouse.io/enabled"
    # Whether a node without the label is managed.
    enabledByDefault: true
  # The approval policy.
  deviceApproval:
    # Which cards are approved while their spec.approved is unset. One of Automatic, Manual, Selector.
    mode: "Manual"
    # In Selector mode, the GPUDevice labels to approve.
    # selector:
  # Placement hints for pool pods.
  scheduling:
    # How to place pool pods. One of BinPack, Spread.
    defaultStrategy: "Spread"
    # The Node label to spread over.
    topologyKey: "topology.kubernetes.io/zone"
  # The agent as device plugin.
  pools:
    # How a pool's pod gets its cards. auto takes the first of the others that works. One of auto, cdi, envvar, volume-mounts.
    deviceListStrategy: "auto"
  # The timing of the inventory.
  inventory:
    # How often unsettled nodes, and 32 others, are planned again.
    resyncPeriod: "30s"
    # How long decisions outlive a deleted Node or a replaced card.
    retention: "720h"
    # How long a card's history outlives its newest entry.
    historyRetention: "8760h"
  # What is done about a faulted card.
  repair:
    # What is done about every fault. Each mode adds to the one before it. One of Evict, Reboot, Report, Reset.
    mode: "Report"
    # Whether the chart grants what `gpuctl repair` needs also in a milder mode than Reset.
    onRequest: false
    # How many GPU nodes may be drained, reset or rebooted at once; at least one.
    maxNodes: "5%"
    # Nothing starts while more than this share of GPU nodes, and over 3, have a fault.
    stopAbove: "20%"
    # How long the holders of a card may take to leave.
    drainTimeout: "30m"
    # So many faults within the window make a card ReplacementRequired.
    maxFaults: 3
    # The time within which maxFaults counts.
    window: "168h"
  # Prometheus and Grafana.
  monitoring:
    # Whether to install Prometheus and Grafana objects.
    serviceMonitor: true
    # Labels by which your Prometheus selects those objects.
    labels: {}
  # Taints and tolerations.
  isolation:
    # Whether to keep ordinary pods off GPU nodes.
    enabled: true
    # The taint of GPU nodes.
    taint:
      # The taint's key.
      key: "nvidia.com/gpu"
      # The taint's value.
      value: "present"
      # The taint's effect. One of NoSchedule, PreferNoSchedule.
      effect: "NoSchedule"
    # Further resources that make a pod a GPU pod.
    extraResources: []
    # The DRA device classes whose claims make a pod a GPU pod, beside our own two.
    deviceClasses: ["gpu.nvidia.com", "mig.nvidia.com"]
    # DaemonSets that the taint may keep off GPU nodes.
    ignoreDaemonSets: []
  # NVIDIA's RuntimeClass, if that runtime is not the default.
  # runtimeClassName:
  # How NFD is installed.
  nodeFeatureDiscovery:
    # NFD runs, but not as a Deckhouse module.
    external: false
  # What runs on GPU nodes.
  bootstrap:
    # Our node agent.
    agent:
      # Whether to run it.
      enabled: true
      # An image to use instead of the default.
      # image:
    # GPU Feature Discovery.
    gfd:
      # Whether to run it.
      enabled: true
      # An image to use instead of the default.
      # image:
    # The DCGM hostengine.
    dcgm:
      # Whether to run it.
      enabled: true
      # An image to use instead of the default.
      # image:
    # dcgm-exporter.
    dcgmExporter:
      # Whether to run it.
      enabled: true
      # An image to use instead of the default.
      # image:
    # NVIDIA's device plugin.
    devicePlugin:
      # Whether to run it.
      enabled: true
      # An image to use instead of the default.
      # image:
      # How NVIDIA's runtime learns a container's cards. One of envvar, volume-mounts.
      deviceListStrategy: "envvar"
    # MIG manager.
    migManager:
      # Whether to run it.
      enabled: true
      # An image to use instead of the default.
      # image:
      # What the Node label nvidia.com/mig.config may name. Empty: MIG manager's own.
      layouts: {}
      # Whether it reboots a node, with no drain, if switching MIG on or off fails.
      allowReboot: false
      # The node's services to stop during a change. With any, it may stop kubelet too.
      stopHostServices: []
    # How GFD and NVIDIA's plugin name MIG instances. One of mixed, none, single.
    migStrategy: "mixed"
    # Where the driver is on a node. Unset: the agent searches, and the others take /.
    # driverRoot:
  # The nodes for the controller and the webhook.
  nodeSelector: {}
  # What the controller and the webhook tolerate.
  tolerations: []
  # Processor and memory for our pods.
  resources:
    # For the controller.
    controller:
      # What the container is guaranteed.
      requests:
        # Processor cores.
        cpu: "50m"
        # Memory.
        memory: "128Mi"
      # What it may use at most.
      limits:
        # Processor cores.
        # cpu:
        # Memory.
        memory: "1Gi"
    # For the webhook.
    webhook:
      # What the container is guaranteed.
      requests:
        # Processor cores.
        cpu: "20m"
        # Memory.
        memory: "80Mi"
      # What it may use at most.
      limits:
        # Processor cores.
        # cpu:
        # Memory.
        memory: "256Mi"
    # For the agent, with its CUDA check.
    agent:
      # What the container is guaranteed.
      requests:
        # Processor cores.
        cpu: "10m"
        # Memory.
        memory: "96Mi"
      # What it may use at most.
      limits:
        # Processor cores.
        # cpu:
        # Memory.
        memory: "1Gi"
