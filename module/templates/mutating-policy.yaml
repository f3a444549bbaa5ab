{{- if and (include "gpu.installs" .) (include "gpu.mutatingPolicyVersion" .) }}
{{- $settings := include "gpu.settings" . | fromJson }}
{{- $metadata := include "gpu.clusterMetadata" (list . "gpu-pods") }}
{{- $hostname := "kubernetes.io/hostname" }}
{{- $spreads := eq $settings.scheduling.defaultStrategy "Spread" }}
{{- $keys := $spreads | ternary (list $settings.scheduling.topologyKey $hostname | uniq) (list $hostname) }}
# Does the webhook's work inside the API server, but for what depends on a claim or on the GPUPools.
apiVersion: {{ include "gpu.mutatingPolicyVersion" . }}
kind: MutatingAdmissionPolicyBinding
metadata:
  {{- $metadata | nindent 2 }}
spec:
  policyName: gpu-control-plane-gpu-pods
---
apiVersion: {{ include "gpu.mutatingPolicyVersion" . }}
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
    # With this label, gpuctl doctor tries the webhook.
    objectSelector:
      matchExpressions:
        - {key: gpu.deckhouse.io/webhook-only, operator: DoesNotExist}
  # No other pod may get past these. Even an empty patch encodes and decodes the pod, and an API
  # server that has not read its own OpenAPI schemas yet refuses it, whatever the failurePolicy.
  matchConditions:
    {{- include "gpu.notAMirrorPod" . | nindent 4 }}
    - name: has-more-to-gain
      expression: >-
        {{- include "gpu.hasMoreToGain" (list $settings false) | nindent 8 }}
  # One mutation, because each encodes and decodes the pod. [value].map(name, ...)[0] names a value:
  # on Kubernetes 1.32, a mutation that uses `variables` fails to compile now and then.
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          {{- if $settings.isolation.enabled }}
          (has(object.spec.tolerations) ? [] : [JSONPatch{op: 'add', path: '/spec/tolerations', value: []}]) +
          {{- range list "NoSchedule" "PreferNoSchedule" }}
          ({{ include "gpu.tolerates" (list $settings .) | indent 10 | trim }} ? [] :
          [JSONPatch{op: 'add', path: '/spec/tolerations/-', value: {{ include "gpu.toleration" (list $settings .) }}}]) +
          {{- end }}
          {{- end }}
          {{- with $settings.runtimeClassName }}
          ({{ include "gpu.lacksTheRuntimeClass" $settings | indent 10 | trim }}
          ? [JSONPatch{op: 'add', path: '/spec/runtimeClassName', value: '{{ . }}'}] : []) +
          {{- end }}
          [(object.spec.containers + object.spec.?initContainers.orValue([])).map(c,
          c.?resources.?limits.orValue({}).filter(name, name.startsWith('gpu.deckhouse.io/') && c.resources.limits[name] != '0')
          ).map(names, size(names) > 0, string(names.min()))].map(resources, size(resources) == 0
          {{- with $settings.isolation.extraResources }} || resources.min() in {{ toJson . }}{{ end }} ? [] :
          [resources.min().split('/')[1]].map(pool,
          [has(object.metadata.labels)
          ? JSONPatch{op: 'add', path: '/metadata/labels/gpu.deckhouse.io~1pool', value: pool}
          : JSONPatch{op: 'add', path: '/metadata/labels', value: {'gpu.deckhouse.io/pool': pool}}] +
          ({{ include "gpu.isPlaced" . | indent 10 | trim }} ? [] :
          [JSONPatch{op: 'add', path: '/spec/affinity', value:
          {'{{ $spreads | ternary "podAntiAffinity" "podAffinity" }}': {'preferredDuringSchedulingIgnoredDuringExecution':
          {{ toJson $keys }}.map(key, {'weight': dyn(key == '{{ $hostname }}' ? 100 : 50), 'podAffinityTerm': dyn({
          'topologyKey': dyn(key),{{ if not $spreads }} 'namespaceSelector': dyn({}),{{ end }}
          'labelSelector': dyn({'matchLabels': {'gpu.deckhouse.io/pool': pool}})})})}}}])
          )[0])[0]
{{- end }}
