{{- include "gpu.account" (list . "controller") }}
{{- include "gpu.deployment" (list . "controller" "--metrics-address") }}
---
# Headless, so that a scraper finds every replica, and an unready one too.
apiVersion: v1
kind: Service
metadata:
  {{- include "gpu.metadata" (list . "controller" "metrics") | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "gpu.selector" (list . "controller") | nindent 4 }}
  ports:
    - {name: https, port: 8443, targetPort: https}
