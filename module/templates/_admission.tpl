{{/*
What the webhook's configuration and the mutating policy share. The CEL says the same as the package
pods/; tests/cluster/test_policy.py compares them.
*/}}

{{/*
The newest version of MutatingAdmissionPolicy that the cluster serves, if any. It asks for the
kind: without a cluster, Helm claims every version of the group.
*/}}
{{- define "gpu.mutatingPolicyVersion" -}}
{{- $served := "" -}}
{{- range list "v1alpha1" "v1beta1" "v1" -}}
{{- $version := print "admissionregistration.k8s.io/" . -}}
{{- if $.Capabilities.APIVersions.Has (print $version "/MutatingAdmissionPolicy") }}{{ $served = $version }}{{ end -}}
{{- end -}}
{{- $served -}}
{{- end -}}

{{- define "gpu.admittedNamespaces" -}}
# In these, the controller still adds the toleration to GPU pods.
namespaceSelector:
  matchExpressions:
    - {key: kubernetes.io/metadata.name, operator: NotIn, values: [d8-gpu-control-plane, kube-system]}
{{- end -}}

{{- define "gpu.notAMirrorPod" -}}
- name: not-a-mirror-pod
  expression: "!('kubernetes.io/config.mirror' in object.metadata.?annotations.orValue({}))"
{{- end -}}

{{/*
CEL: the pod asks for some of a resource whose `name` passes the given test. By now the API server
has written every spelling of zero as "0".
*/}}
{{- define "gpu.asksFor" -}}
(object.spec.containers + object.spec.?initContainers.orValue([])).exists(c,
[c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(amounts,
amounts.exists(name, ({{ . }}) && amounts[name] != '0')))
{{- end -}}

{{/* CEL: `name` is a GPU resource that needs the RuntimeClass. It takes the settings, as does the next. */}}
{{- define "gpu.isForContainers" -}}
{{- $names := concat (list "nvidia.com/gpu" "nvidia.com/gpu.shared") .isolation.extraResources -}}
{{- $names = concat $names (list "nvidia.com/vgpu" "nvidia.com/gpumem" "nvidia.com/gpumem-percentage" "nvidia.com/gpucores") -}}
{{- range list "vgpu-number" "vgpu-memory" "vgpu-memory-percentage" "vgpu-cores" "gpu-number" "gpu-memory" -}}
{{- $names = append $names (print "volcano.sh/" .) -}}
{{- end -}}
{{- range concat .isolation.deviceClasses (list "gpu.deckhouse.io" "mig.gpu.deckhouse.io") -}}
{{- $names = append $names (print "deviceclass.resource.kubernetes.io/" .) -}}
{{- end -}}
name in {{ toJson $names }}
|| name.startsWith('nvidia.com/mig-') || name.startsWith('gpu.deckhouse.io/')
{{- end -}}

{{/* CEL: the pod asks for a GPU resource, KubeVirt's included. */}}
{{- define "gpu.asksForGPU" -}}
{{- $model := "^nvidia[.]com/(?i:(1[3-9a-f]|[23][0-9a-f])[0-9a-f]{2}$|(.*[-_.])?(nvidia|grid|tesla|quadro|geforce|titan|[pv]?gpu|[gr]tx[a-z0-9]*|(g[a-z]|ad|tu|[abhklmptv])[0-9]{2,4}[a-z]{0,3}|a2|l4|t4g?)([-_.]|$))" -}}
{{- $network := "(?i)[-_./](connectx|bluefield|mellanox|mlx|mlnx|hostdev|sriov|rdma|infiniband|(roce|rail|nic|net|eth|ib|cx|bf)s?([-_.0-9]|$))" -}}
{{- include "gpu.asksFor" (printf "%s\n|| (name.startsWith('nvidia.com/') && name.matches('%s') && !name.matches('%s'))" (include "gpu.isForContainers" .) $model $network) -}}
{{- end -}}

{{/* CEL: the toleration that we add. It takes the settings and the effect, as does the next. */}}
{{- define "gpu.toleration" -}}
{'key': '{{ (first .).isolation.taint.key }}', 'operator': 'Exists', 'effect': '{{ last . }}'}
{{- end -}}

{{- define "gpu.tolerates" -}}
{{- $taint := (first .).isolation.taint -}}
object.spec.?tolerations.orValue([]).exists(t,
t.?key.orValue('') in ['', '{{ $taint.key }}'] && t.?effect.orValue('') in ['', '{{ last . }}']
&& (t.?operator.orValue('Equal') == 'Equal' ? t.?value.orValue('') == '{{ $taint.value }}' : t.operator == 'Exists'))
{{- end -}}

{{/* CEL: the pod has an affinity, a topology spread or a node, and so gains no hint. */}}
{{- define "gpu.isPlaced" -}}
(has(object.spec.nodeName) || has(object.spec.topologySpreadConstraints)
|| object.spec.?affinity.orValue({}).exists(kind, size(object.spec.affinity[kind]) > 0))
{{- end -}}

{{/* CEL: the pod asks for a GPU resource, and has no RuntimeClass although that one needs it. */}}
{{- define "gpu.lacksTheRuntimeClass" -}}
object.spec.?runtimeClassName.orValue('') == '' && {{ include "gpu.asksFor" (include "gpu.isForContainers" .) }}
{{- end -}}

{{/*
CEL: the pod lacks something that it would gain. It takes the settings, and whether a claim may make
a GPU pod. A pod that the policy has changed is asked three more times, so that answer comes first.
*/}}
{{- define "gpu.hasMoreToGain" -}}
{{- $settings := first . -}}
{{- $hard := list $settings "NoSchedule" -}}
{{- $soft := list $settings "PreferNoSchedule" -}}
{{- if $settings.isolation.enabled -}}
!(has(object.spec.tolerations) && {{ include "gpu.toleration" $soft }} in object.spec.tolerations
&& {{ include "gpu.toleration" $hard }} in object.spec.tolerations)
&& !({{ include "gpu.tolerates" $hard }}
&& {{ include "gpu.tolerates" $soft }})
? {{ include "gpu.asksForGPU" $settings }}
{{- if last . }} || has(object.spec.resourceClaims){{ end }} :
{{ end -}}
{{- if $settings.runtimeClassName -}}
{{ include "gpu.lacksTheRuntimeClass" $settings }}
{{- if last . }}
|| object.spec.?runtimeClassName.orValue('') == '' && has(object.spec.resourceClaims){{ end }} ||
{{ end -}}
{{- /* A request for a pool's resource needs an equal limit. */ -}}
(object.spec.containers + object.spec.?initContainers.orValue([])).exists(c,
c.?resources.?limits.orValue({}).exists(name, name.startsWith('gpu.deckhouse.io/') && c.resources.limits[name] != '0'
&& !(name == 'gpu.deckhouse.io/' + object.metadata.?labels[?'gpu.deckhouse.io/pool'].orValue('')
&& {{ include "gpu.isPlaced" . }})))
{{- end -}}
