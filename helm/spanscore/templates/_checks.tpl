{{/* Refuses at install what would otherwise leak a secret or crash in the pod. */}}
{{- define "spanscore.check" -}}
{{- $config := include "spanscore.config" . | fromJson -}}
{{- if eq (empty .Values.config) (empty .Values.existingConfigMap) -}}
  {{- fail "set exactly one of config and existingConfigMap, such as --set-file config=spanscore.yaml" -}}
{{- end -}}
{{- range $name, $section := omit $config "tasks" "evaluators" -}}
  {{- include "spanscore.checkSecrets" (dict "path" $name "value" $section) -}}
{{- end -}}
{{- $both := dict "values" .Values "config" $config -}}
{{- include "spanscore.checkEvaluators" $both -}}
{{- include "spanscore.checkFileSink" $both -}}
{{- include "spanscore.checkMemory" $both -}}
{{- include "spanscore.checkKafka" .Values.kafka -}}
{{- end -}}

{{- define "spanscore.checkSecrets" -}}
{{- if kindIs "map" .value -}}
  {{- range $key, $value := .value -}}
    {{- include "spanscore.checkSecrets" (dict "path" (printf "%s.%s" $.path $key) "value" $value) -}}
  {{- end -}}
{{- else if .value -}}
  {{- $reference := `\$\{\w+(:-)?\}` -}}
  {{- $secret := regexMatch `(password|secret|\.api_key|\.secret_key|\.public_key|^sinks\.\w+\.url|\.headers\..+)$` .path -}}
  {{- $exposed := and $secret (not (regexMatch $reference (toString .value))) -}}
  {{- $inUrl := regexMatch `://[^/@]*:[^/@]+@` (regexReplaceAll $reference (toString .value) "") -}}
  {{- if or $exposed $inUrl -}}
    {{- fail (printf "config: %s would put a secret in a ConfigMap; write ${NAME} there, and set NAME in secretEnv" .path) -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{- define "spanscore.checkEvaluators" -}}
{{- $values := .values -}}
{{- if and $values.evaluatorFiles $values.existingEvaluatorsConfigMap -}}
  {{- fail "set only one of evaluatorFiles and existingEvaluatorsConfigMap" -}}
{{- end -}}
{{- range $name, $text := $values.evaluatorFiles -}}
  {{- if not (kindIs "string" $text) -}}
    {{- fail (printf `evaluatorFiles.%s is not a file's text; with --set-file, escape the dot: 'evaluatorFiles.%s\.py=FILE'` $name $name) -}}
  {{- else if not (regexMatch `^[\w.-]+$` $name) -}}
    {{- fail (printf "evaluatorFiles: %s is not a plain file name, and a ConfigMap holds no folders" $name) -}}
  {{- end -}}
{{- end -}}
{{- range $name, $evaluator := .config.evaluators -}}
  {{- $path := regexReplaceAll `:\w+$` (get ($evaluator | default dict) "python" | toString) "" | clean -}}
  {{- $given := or $values.existingEvaluatorsConfigMap (hasKey $values.evaluatorFiles (base $path)) -}}
  {{- if not (or (regexMatch `^(\.$|/|.*\$\{)` $path) (and $given (eq (dir $path) "evaluators"))) -}}
    {{- fail (printf `config: evaluators.%s needs %s, which the pod would lack; keep it in evaluators/, and add --set-file 'evaluatorFiles.%s=%s'` $name $path (base $path | replace "." `\.`) $path) -}}
  {{- end -}}
  {{- range $param := values (get ($evaluator | default dict) "params" | default dict) -}}
    {{- if and (kindIs "map" $param) (eq (keys $param | join ",") "folder") -}}
      {{- include "spanscore.checkFolder" (dict "values" $values "name" $name "from" (dir $path) "folder" (toString $param.folder)) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{/* An absolute path may be in the image. */}}
{{- define "spanscore.checkFolder" -}}
{{- $path := printf "%s/%s" .from .folder | clean -}}
{{- $found := or (regexMatch `^/|\$\{` .folder) (regexMatch `^/|\$\{` $path) (eq $path "evaluators") -}}
{{- $mounts := list -}}
{{- range keys .values.folders }}{{ $mounts = append $mounts (include "spanscore.inPod" .) }}{{ end -}}
{{- range .values.extraVolumeMounts }}{{ $mounts = append $mounts (clean .mountPath) }}{{ end -}}
{{- range $mounts }}{{ $found = or $found (hasPrefix (print . "/") (print (include "spanscore.inPod" $path) "/")) }}{{ end -}}
{{- if not $found -}}
  {{- fail (printf "config: evaluators.%s reads the folder %s, which the pod would lack; add a volume for it under `folders`" .name $path) -}}
{{- end -}}
{{- end -}}

{{- define "spanscore.checkFileSink" -}}
{{- with dig "sinks" "file" "" .config -}}
  {{- $path := toString .path -}}
  {{- $kept := hasPrefix "${" $path -}}
  {{- range $.values.extraVolumeMounts }}{{ $kept = or $kept (hasPrefix .mountPath $path) }}{{ end -}}
  {{- if not $kept -}}
    {{- fail (printf "config: sinks.file.path is %s, where a pod cannot keep scores; use another sink, or a path under one of extraVolumeMounts" $path) -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{- define "spanscore.checkMemory" -}}
{{- with (.values.resources.limits | default dict).memory -}}
  {{- $limit := include "spanscore.mebibytes" (dict "size" . "base" 1000) | int -}}
  {{- $each := include "spanscore.mebibytes" (dict "size" (dig "sandbox" "memory" "" $.config) "base" 1024) | int | default 256 -}}
  {{- $workers := dig "sandbox" "workers" 1 $.config | int | max 1 -}}
  {{- $needed := add 384 (mul $workers (add $each 48)) -}}
  {{- if lt $limit $needed -}}
    {{- fail (printf "resources.limits.memory is %dMi, but the daemon and %d worker(s) of %dMB need %dMi; raise it, or lower sandbox.memory" $limit $workers $each $needed) -}}
  {{- end -}}
  {{- range $name, $evaluator := $.config.evaluators -}}
    {{- $own := include "spanscore.mebibytes" (dict "size" (dig "sandbox" "memory" "" ($evaluator | default dict)) "base" 1024) | int -}}
    {{- if lt $limit (add 384 $own 48) -}}
      {{- fail (printf "resources.limits.memory is %dMi, but the daemon and a worker of %s need %dMi; raise it" $limit $name (add 384 $own 48)) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{- define "spanscore.checkKafka" -}}
{{- if and (or .tls.existingSecret .tls.certKey) (not .tls.enabled) -}}
  {{- fail "kafka.tls names certificates, but would not use them; set kafka.tls.enabled" -}}
{{- else if or (ne (empty .tls.certKey) (empty .tls.keyKey)) (and .tls.certKey (not .tls.existingSecret)) -}}
  {{- fail "mutual TLS needs all of kafka.tls.existingSecret, certKey and keyKey" -}}
{{- else if ne (empty .sasl.mechanism) (empty .sasl.existingSecret) -}}
  {{- fail "SASL needs both kafka.sasl.mechanism and kafka.sasl.existingSecret" -}}
{{- else if ne (eq .sasl.mechanism "OAUTHBEARER") (not (empty .sasl.oauth.tokenUrl)) -}}
  {{- fail "kafka.sasl.oauth.tokenUrl and the mechanism OAUTHBEARER need each other" -}}
{{- end -}}
{{- end -}}
