image: release-channel-version
target: release
{{- include "from-the-bundles-tree" . }}
