{{- if include "gpu.installs" . }}
{{- $settings := include "gpu.settings" . | fromJson }}
{{- $hasClaims := "size(object.spec.?resourceClaims.orValue([])) > 0" }}
{{- $mayNeedAGPU := printf "%s\n|| %s" (include "gpu.asksForGPU" $settings) $hasClaims }}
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
      # part. A pool's pod always has its label to gain; see also webhook/pool_hook.py.
      - name: has-more-to-gain
        expression: >-
          {{- if $settings.isolation.enabled }}
          {{- include "gpu.lacksAToleration" $settings | nindent 10 }}
          ? {{ $mayNeedAGPU | indent 10 | trim }} :
          {{- end }}
          {{- if $settings.runtimeClassName }}
          {{ include "gpu.lacksARuntimeClass" . }}
          ? {{ include "gpu.asksFor" (include "gpu.isForContainers" $settings) | indent 10 | trim }}
          || {{ $hasClaims }} :
          {{- end }}
          {{- include "gpu.asksFor" "name.startsWith('gpu.deckhouse.io/')" | nindent 10 }}
      {{- else }}
      - name: may-need-a-gpu
        expression: >-
          {{- $mayNeedAGPU | nindent 10 }}
      {{- end }}
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: 3
    # A later webhook may add a container with a GPU, or replace the tolerations.
    reinvocationPolicy: IfNeeded
{{- end }}
