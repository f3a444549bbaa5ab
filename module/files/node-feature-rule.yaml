# Labels each node with its NVIDIA cards. NFD 0.17 has only Go's built-in template functions.
apiVersion: nfd.k8s-sigs.io/v1alpha1
kind: NodeFeatureRule
metadata:
  name: gpu-control-plane
  labels:
    app.kubernetes.io/name: gpu-control-plane
spec:
  rules:
    - name: gpu.deckhouse.io/nvidia-cards
      matchFeatures:
        - feature: pci.device
          matchExpressions:
            vendor: {op: In, value: ["10de"]}
            class: {op: In, value: ["0300", "0302"]}
      labels:
        gpu.deckhouse.io/present: "true"
      labelsTemplate: |
        gpu.deckhouse.io/device-count={{ len .pci.device }}
        {{- range $position, $card := .pci.device }}
        gpu.deckhouse.io/device.{{ printf "%02d" $position }}.vendor={{ $card.vendor }}
        gpu.deckhouse.io/device.{{ printf "%02d" $position }}.device={{ $card.device }}
        gpu.deckhouse.io/device.{{ printf "%02d" $position }}.class={{ $card.class }}
        {{- end }}
