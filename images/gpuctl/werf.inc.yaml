image: gpuctl
dockerfile: Containerfile
{{- with env "BASE" "" }}
args:
  BASE: {{ quote . }}
{{- end }}
