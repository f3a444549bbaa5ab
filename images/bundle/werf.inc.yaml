image: bundle
target: bundle
{{- include "from-the-bundles-tree" . }}
