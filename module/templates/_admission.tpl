{{/*
What the webhook's configuration and the mutating policy share. The CEL says the same as
pods/requests.py, resources.py and mutation.py; tests/cluster/test_policy.py compares them.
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

{{/* CEL: `name` is a GPU resource that needs the RuntimeClass. This and the rest take the settings. */}}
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

{{/* CEL: the pod tolerates our taint with one effect. It takes the settings and the effect. */}}
{{- define "gpu.tolerates" -}}
{{- $taint := (first .).isolation.taint -}}
object.spec.?tolerations.orValue([]).exists(t,
(!has(t.key) || t.key == '{{ $taint.key }}') && (!has(t.effect) || t.effect == '{{ last . }}')
&& (t.?operator.orValue('Equal') == 'Equal' ? t.?value.orValue('') == '{{ $taint.value }}' : t.operator == 'Exists'))
{{- end -}}

{{- define "gpu.lacksAToleration" -}}
!({{ include "gpu.tolerates" (list . "NoSchedule") }}
&& {{ include "gpu.tolerates" (list . "PreferNoSchedule") }})
{{- end -}}

{{- define "gpu.lacksARuntimeClass" -}}
object.spec.?runtimeClassName.orValue('') == ''
{{- end -}}
