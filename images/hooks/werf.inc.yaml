image: hooks
target: hooks
{{- include "from-the-bundles-tree" . }}
