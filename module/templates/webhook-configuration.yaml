{{- if include "gpu.installs" . }}
{{- $settings := include "gpu.settings" . | fromJson }}
# It fails open, and ordinary pods never reach the webhook, which fills in the caBundle itself.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: gpu-control-plane
  labels:
    {{- include "gpu.labels" (list . "webhook") | nindent 4 }}
  {{- if include "gpu.onDeckhouse" . }}
  annotations:
    # nelm creates it before the webhook's pods, which write to it as they start.
    werf.io/weight: "-1"
  {{- end }}
webhooks:
  - name: pods.gpu.deckhouse.io
    clientConfig:
      {{- with .Values.webhookURL }}
      url: {{ print (trimSuffix "/" .) "/mutate-pods" | quote }}
      {{- else }}
      service: {namespace: d8-gpu-control-plane, name: gpu-control-plane-webhook, path: /mutate-pods}
      {{- end }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    {{- include "gpu.admittedNamespaces" . | nindent 4 }}
    matchConditions:
      {{- include "gpu.notAMirrorPod" . | nindent 6 }}
      {{- if include "gpu.mutatingPolicyVersion" . }}
      # Policies run first. This looks at the pod, so it holds whether or not ours has done its
      # part. webhook/pool_hooks.py looks for its name, and adds what depends on the GPUPools.
      - name: has-more-to-gain
        expression: >-
          {{- include "gpu.hasMoreToGain" (list $settings true) | nindent 10 }}
      {{- else }}
      - name: may-need-a-gpu
        expression: >-
          {{- include "gpu.asksForGPU" $settings | nindent 10 }}
          || size(object.spec.?resourceClaims.orValue([])) > 0
      {{- end }}
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: 3
    # A later webhook may add a container with a GPU, or replace the tolerations.
    reinvocationPolicy: IfNeeded
{{- end }}
