# Every replica of the controller serves the whole inventory, so each query starts with `max by`.
- name: gpu-control-plane
  rules:
    - alert: GPUControllerDown
      expr: absent(leader_election_master_status{job="gpu-control-plane-controller"} == 1)
      for: 5m
      labels: {severity: critical, severity_level: "4"}
      annotations:
        summary: No GPU controller is leading, so the inventory and the pools stand still.

    - alert: GPUWritesRefused
      expr: max by (verb, resource) (controller_failing_requests{verb!="watch"}) > 0
      for: 10m
      labels: {severity: critical, severity_level: "4"}
      annotations:
        summary: The GPU control plane cannot {{ $labels.verb }} {{ $labels.resource }}.

    - alert: GPUWatchFailing
      expr: max by (resource) (controller_failing_requests{verb="watch"}) > 0
      for: 5m
      labels: {severity: critical, severity_level: "4"}
      annotations:
        summary: The GPU control plane cannot watch {{ $labels.resource }}, so it misses their changes.

    - alert: GPUWebhookFailing
      expr: >-
        absent(up{job="gpu-control-plane-webhook"} == 1)
        or on () sum(increase(apiserver_admission_webhook_fail_open_count{name=~"(.+-)?pods.gpu.deckhouse.io"}[15m])) > 0
        or on () min(gpu_admission_certificate_expiry_timestamp_seconds) - time() < 7 * 86400
      for: 10m
      labels: {severity: warning, severity_level: "6"}
      annotations:
        summary: The GPU webhook is down, cannot be called, or has a certificate about to expire.

    - alert: GPUPoolExhausted
      expr: >-
        max by (pool) (gpu_pool_capacity{kind="available"}) == 0
        and max by (pool) (gpu_pool_capacity{kind="used"}) > 0
      for: 30m
      labels: {severity: info, severity_level: "8"}
      annotations:
        summary: Every unit of the pool {{ $labels.pool }} is held.

# The nodes that an administrator has paused, or does not let us manage, raise none of these.
- name: gpu-control-plane.nodes
  rules:
    - alert: GPUCardMissing
      expr: >-
        max by (node) (gpu_inventory_condition{condition="DevicesMissing"}) == 1
        unless on (node) gpu_inventory_node_muted
      for: 2m
      labels: {severity: critical, severity_level: "4"}
      annotations:
        summary: A card of {{ $labels.node }} is gone from the PCI bus.

    - alert: GPUCardFaulted
      expr: >-
        max by (node) (gpu_inventory_devices_state{state="Faulted"}) > 0
        unless on (node) gpu_inventory_node_muted
      for: 1m
      labels: {severity: critical, severity_level: "4"}
      annotations:
        summary: A card of {{ $labels.node }} is faulted.

    - alert: GPUCardDegraded
      expr: >-
        max by (node, device) (gpu_device_degraded) == 1
        unless on (node) gpu_inventory_node_muted
      for: 15m
      labels: {severity: warning, severity_level: "6"}
      annotations:
        summary: "{{ $labels.device }} works, but worse than it should."

    - alert: GPULayoutBlocked
      expr: >-
        max by (node, device) (gpu_device_layout_blocked) == 1
        unless on (node) gpu_inventory_node_muted
      for: 15m
      labels: {severity: warning, severity_level: "6"}
      annotations:
        summary: "{{ $labels.device }} cannot get its MIG layout."

    # A repair that goes round Waiting and Blocked is in neither for long.
    - alert: GPURepairStuck
      expr: >-
        max by (node) (
        gpu_device_repair_step_timestamp_seconds{step="Blocked"}
        or gpu_device_repair_step_timestamp_seconds{step=~"Resetting|Verifying"} < time() - 900
        or gpu_device_repair_step_timestamp_seconds{step="Draining"} < time() - 3600
        or gpu_device_repair_step_timestamp_seconds{step=~"Waiting|RebootRequired"} < time() - 7200
        or gpu_device_repair_step_timestamp_seconds{step="Waiting"}
        and on (device) last_over_time(gpu_device_repair_step_timestamp_seconds{step="Blocked"}[2h])
        ) unless on (node) gpu_inventory_node_muted
      for: 10m
      labels: {severity: warning, severity_level: "5"}
      annotations:
        summary: The repair of a card of {{ $labels.node }} is blocked, or takes too long.

    - alert: GPUCardNeedsReplacement
      expr: >-
        max by (node) (
        gpu_device_fault{remedy="Replace"}
        or gpu_device_repair_step_timestamp_seconds{step="ReplacementRequired"}
        ) unless on (node) gpu_inventory_node_muted
      for: 5m
      labels: {severity: warning, severity_level: "5"}
      annotations:
        summary: A card of {{ $labels.node }} must be replaced.

    - alert: GPUDriverMissing
      expr: >-
        max by (node) (gpu_inventory_condition{condition="DriverMissing"}) == 1
        unless on (node) gpu_inventory_node_muted
      for: 15m
      labels: {severity: warning, severity_level: "5"}
      annotations:
        summary: "{{ $labels.node }} has no working NVIDIA driver."

    - alert: GPUToolkitMissing
      expr: >-
        max by (node) (gpu_inventory_condition{condition="ToolkitMissing"}) == 1
        unless on (node) gpu_inventory_node_muted
      for: 15m
      labels: {severity: warning, severity_level: "5"}
      annotations:
        summary: Containers on {{ $labels.node }} cannot use the GPUs.

    - alert: GPUInventoryIncomplete
      expr: >-
        max by (node) (gpu_inventory_condition{condition="InventoryComplete"}) == 0
        unless on (node) gpu_inventory_node_muted
      for: 15m
      labels: {severity: warning, severity_level: "7"}
      annotations:
        summary: The sources about the cards of {{ $labels.node }} are silent or disagree.

    - alert: GPUDRANotReady
      expr: >-
        max by (node) (gpu_inventory_condition{condition="DRAReady"}) == 0
        unless on (node) gpu_inventory_node_muted
      for: 15m
      labels: {severity: warning, severity_level: "6"}
      annotations:
        summary: NVIDIA's DRA driver does not publish the cards of {{ $labels.node }}, or a device plugin hands them out too.

    # Without a driver or a toolkit NVIDIA's pods cannot start, and that has its own alert.
    - alert: GPUStackNotReady
      expr: >-
        max by (node) (gpu_inventory_condition{condition="StackReady"}) == 0
        unless on (node) gpu_inventory_node_muted
        unless on (node) gpu_inventory_condition{condition=~"DriverMissing|ToolkitMissing"} == 1
      for: 20m
      labels: {severity: warning, severity_level: "6"}
      annotations:
        summary: A bootstrap pod on {{ $labels.node }} is missing or not ready, or its MIG layout does not fit.
