{{- if include "gpu.installs" . }}
{{- $settings := include "gpu.settings" . | fromJson }}
{{- $version := include "gpu.mutatingPolicyVersion" . }}
{{- if and $version (or $settings.isolation.enabled $settings.runtimeClassName) }}
{{- $metadata := include "gpu.clusterMetadata" (list . "gpu-pods") }}
{{- $needsRuntimeClass := printf "%s && %s" (include "gpu.lacksARuntimeClass" .) (include "gpu.asksFor" (include "gpu.isForContainers" $settings)) }}
# Gives GPU pods their tolerations and RuntimeClass inside the API server, ahead of every webhook.
apiVersion: {{ $version }}
kind: MutatingAdmissionPolicyBinding
metadata:
  {{- $metadata | nindent 2 }}
spec:
  policyName: gpu-control-plane-gpu-pods
---
apiVersion: {{ $version }}
kind: MutatingAdmissionPolicy
metadata:
  {{- $metadata | nindent 2 }}
spec:
  # A pod that it fails on still lacks something, so the webhook is called.
  failurePolicy: Ignore
  # A webhook may replace the tolerations.
  reinvocationPolicy: IfNeeded
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    {{- include "gpu.admittedNamespaces" . | nindent 4 }}
  # No other pod may get past these. Even an empty patch encodes and decodes the pod, and an API
  # server that has not read its own OpenAPI schemas yet refuses it, whatever the failurePolicy.
  matchConditions:
    {{- include "gpu.notAMirrorPod" . | nindent 4 }}
    - name: a-gpu-pod-with-something-to-gain
      expression: >-
        {{- if $settings.isolation.enabled }}
        {{- include "gpu.lacksAToleration" $settings | nindent 8 }}
        ? {{ include "gpu.asksForGPU" $settings | indent 8 | trim }} :
        {{- end }}
        {{- empty $settings.runtimeClassName | ternary "false" $needsRuntimeClass | nindent 8 }}
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          {{- if $settings.isolation.enabled }}
          (has(object.spec.tolerations) ? [] : [JSONPatch{op: 'add', path: '/spec/tolerations', value: []}])
          {{- range list "NoSchedule" "PreferNoSchedule" }}
          + ({{ include "gpu.tolerates" (list $settings .) | indent 10 | trim }}
          ? [] : [JSONPatch{op: 'add', path: '/spec/tolerations/-',
          value: {'key': '{{ $settings.isolation.taint.key }}', 'operator': 'Exists', 'effect': '{{ . }}'}}])
          {{- end }}
          {{- end }}
          {{- with $settings.runtimeClassName }}
          {{ if $settings.isolation.enabled }}+ {{ end }}({{ $needsRuntimeClass | indent 10 | trim }}
          ? [JSONPatch{op: 'add', path: '/spec/runtimeClassName', value: '{{ . }}'}] : [])
          {{- end }}
{{- end }}
{{- end }}
