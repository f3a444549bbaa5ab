{{/*
What differs between Deckhouse and plain Helm. Under Deckhouse these render what the platform's
own macros would; those cannot be used, because they fail where there is no `global`.
*/}}

{{- define "gpu.onDeckhouse" -}}
{{- $global := .Values.global | default dict -}}
{{- if or $global.deckhouseVersion $global.enabledModules $global.modulesImages }}true{{ end -}}
{{- end -}}

{{- define "gpu.highlyAvailable" -}}
{{- $global := .Values.global | default dict -}}
{{- $choice := dig "discovery" "clusterControlPlaneIsHighlyAvailable" false $global -}}
{{- range list $global.highAvailability (include "gpu.settings" . | fromJson).highAvailability -}}
{{- if kindIs "bool" . }}{{ $choice = . }}{{ end -}}
{{- end -}}
{{- if $choice }}true{{ end -}}
{{- end -}}

{{/* Our own image. */}}
{{- define "gpu.image" -}}
{{- $global := .Values.global | default dict -}}
{{- $image := .Values.image | default dict -}}
{{- $digest := dig "modulesImages" "digests" "gpuControlPlane" "gpuctl" "" $global -}}
{{- if $digest -}}
{{- $base := dig "registry" "base" "" .Values.gpuControlPlane | required "gpuControlPlane.registry.base: Deckhouse has not set it" -}}
{{ trimSuffix "/" $base }}/gpu-control-plane@{{ $digest }}
{{- else if regexMatch "[:@][^/]*$" ($image.repository | default "") -}}
{{- fail "image.repository: takes no tag or digest; use image.tag or image.digest" -}}
{{- else if $image.repository -}}
{{ $image.repository }}{{ if $image.digest }}@{{ $image.digest }}{{ else }}:{{ $image.tag | default .Chart.AppVersion }}{{ end }}
{{- else if include "gpu.onDeckhouse" . -}}
{{- fail "global.modulesImages.digests.gpuControlPlane.gpuctl: is not set; the bundle's images_digests.json must name the image gpuctl" -}}
{{- else -}}
{{- fail "image.repository: is required, because there is no public image. Build one with `make image IMAGE=REPOSITORY`, and pass --set image.repository=REPOSITORY" -}}
{{- end -}}
{{- end -}}

{{- define "gpu.pullSecrets" -}}
{{- $secrets := .Values.imagePullSecrets | default list -}}
{{- if dig "registry" "dockercfg" "" (.Values.gpuControlPlane | default dict) -}}
{{- $secrets = append $secrets (dict "name" "gpu-control-plane-registry") -}}
{{- end -}}
imagePullSecrets: {{ toJson $secrets }}
{{- end -}}

{{/*
Where the controller, the webhook and the cleanup run. They prefer other nodes to GPU nodes, but
tolerate our taint: with only GPU nodes left, nothing else could take it off again.
*/}}
{{- define "gpu.systemPlacement" -}}
{{- $settings := include "gpu.settings" . | fromJson -}}
{{- $selector := $settings.nodeSelector -}}
{{- $tolerations := $settings.tolerations -}}
{{- if include "gpu.onDeckhouse" . -}}
{{- $roles := dig "discovery" "d8SpecificNodeCountByRole" dict .Values.global -}}
{{- if and (not $selector) (gt (int $roles.gpuControlPlane) 0) -}}
{{- $selector = dict "node-role.deckhouse.io/gpu-control-plane" "" -}}
{{- else if and (not $selector) (gt (int $roles.system) 0) -}}
{{- $selector = dict "node-role.deckhouse.io/system" "" -}}
{{- end -}}
{{- if not $tolerations -}}
{{- range list "gpu-control-plane" "system" -}}
{{- $tolerations = append $tolerations (dict "key" "dedicated.deckhouse.io" "operator" "Equal" "value" .) -}}
{{- end -}}
{{- end -}}
priorityClassName: cluster-medium
{{ end -}}
{{- with $selector -}}
nodeSelector: {{ toJson . }}
{{ end -}}
tolerations:
  {{- range $tolerations }}
  - {{ toJson . }}
  {{- end }}
  - {key: {{ quote $settings.isolation.taint.key }}, operator: Exists, effect: NoSchedule}
{{- end -}}

{{/* What the DaemonSets tolerate. A GPU node is often dedicated by a taint of its own. */}}
{{- define "gpu.nodeTolerations" -}}
tolerations:
  - {key: {{ quote (include "gpu.settings" . | fromJson).isolation.taint.key }}, operator: Exists}
  - {operator: Exists, effect: NoSchedule}
  {{- if include "gpu.onDeckhouse" . }}
  {{- $keys := list "dedicated" "dedicated.deckhouse.io" "node-role.kubernetes.io/control-plane" "node-role.kubernetes.io/master" }}
  {{- range concat $keys (dig "modules" "placement" "customTolerationKeys" list .Values.global) }}
  - {key: {{ quote . }}, operator: Exists}
  {{- end }}
  {{- end }}
{{- end -}}
