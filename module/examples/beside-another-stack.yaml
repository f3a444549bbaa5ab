# For a cluster where NVIDIA's GPU Operator, or a cloud's own device plugin, hands out the cards.
# Only the agent runs on GPU nodes, so nothing is advertised, labelled or partitioned twice.
gpuControlPlane:
  bootstrap:
    gfd: {enabled: false}
    dcgm: {enabled: false}
    dcgmExporter: {enabled: false}
    devicePlugin: {enabled: false}
    migManager: {enabled: false}
