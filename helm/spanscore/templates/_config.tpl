{{/* The config as JSON, for the chart to look into. It is empty with an existing ConfigMap. */}}
{{- define "spanscore.config" -}}
{{- if not (kindIs "string" .Values.config) -}}
  {{- fail "config is text, so that Helm rewrites none of it; write `config: |`, or use --set-file config=spanscore.yaml" -}}
{{- end -}}
{{- /* Helm reads YAML by way of JSON, which has no .inf or .nan. */ -}}
{{- $config := regexReplaceAll `(?i)([\s\[,][-+]?)\.(inf|nan)\b` .Values.config "${1}${2}" | fromYaml | default dict -}}
{{- with $config.Error }}{{ fail (printf "config is not valid YAML (%s); run `spanscore check` on it" .) }}{{ end -}}
{{- $sections := dict -}}
{{- range $name, $section := $config -}}
  {{- if kindIs "map" $section -}}
    {{- $_ := set $sections $name $section -}}
  {{- else if $section -}}
    {{- fail (printf "config: %s must hold keys with values; run `spanscore check` on the file" $name) -}}
  {{- end -}}
{{- end -}}
{{- toJson $sections -}}
{{- end -}}

{{/* Changes with the settings that need a restart, and not with those that the daemon reloads. */}}
{{- define "spanscore.restartChecksum" -}}
{{- omit (include "spanscore.config" . | fromJson) "tasks" "evaluators" "fields" | toJson | sha256sum -}}
{{- end -}}

{{/* A file's `text` as one YAML string, byte for byte. Helm deletes the words <no value> from all it renders. */}}
{{- define "spanscore.verbatim" -}}
{{- if ne .text (list .text | toJson | fromJsonArray | first) -}}
  {{- fail (printf "%s is not UTF-8 text; save it as UTF-8" .name) -}}
{{- end -}}
{{- quote .text | replace "<no value>" "\\x3cno value>" -}}
{{- end -}}

{{/* A duration such as 1m30s. What only the daemon can read, such as ${NAME}, gives 0. */}}
{{- define "spanscore.seconds" -}}
{{- $units := dict "ms" 0.001 "s" 1 "m" 60 "h" 3600 "d" 86400 -}}
{{- $total := 0.0 -}}
{{- range regexFindAll "[0-9.]+(ms|s|m|h|d)" (toString . | lower | nospace) -1 -}}
  {{- $total = mulf (regexFind "[0-9.]+" .) (get $units (regexFind "[a-z]+" .)) | addf $total -}}
{{- end -}}
{{- ceil $total | int64 -}}
{{- end -}}

{{/* A `size` in whole MiB. Its `base` is what k means without an i: 1000 to Kubernetes, 1024 to the daemon. */}}
{{- define "spanscore.mebibytes" -}}
{{- $size := toJson .size | trimAll "\"" | lower | nospace -}}
{{- $base := ternary 1024 .base (contains "i" $size) -}}
{{- $bytes := regexFind "^[0-9.]+(e[0-9]+)?" $size | float64 -}}
{{- range until (get (dict "k" 1 "m" 2 "g" 3 "t" 4) (regexFind "[kmgt]" $size) | int) -}}
  {{- $bytes = mulf $bytes $base -}}
{{- end -}}
{{- divf $bytes 1048576 | int64 -}}
{{- end -}}

{{- define "spanscore.gracePeriod" -}}
{{- $written := include "spanscore.config" . | fromJson | dig "kafka" "shutdown_timeout" "" -}}
{{- $drain := include "spanscore.seconds" $written | int | default 25 -}}
{{- $grace := .Values.terminationGracePeriodSeconds | int | default (add $drain 15) -}}
{{- if le $grace $drain -}}
  {{- fail (printf "terminationGracePeriodSeconds is %d, but a drain may take %ds; raise it, or lower kafka.shutdown_timeout" $grace $drain) -}}
{{- end -}}
{{- $grace -}}
{{- end -}}
