{{/* The container's variables. SPANSCORE_SECTION__KEY wins over the config, an existing ConfigMap's too. */}}
{{- define "spanscore.environment" -}}
{{- $kafka := include "spanscore.kafkaVariables" . | fromYaml -}}
{{- $plain := dict "SPANSCORE_SERVER__LISTEN" (printf "%s:%d" .Values.server.host (int .Values.server.port)) -}}
{{- $secret := deepCopy .Values.secretEnv -}}
{{- range $key, $value := $kafka -}}
  {{- $_ := set (ternary $secret $plain (kindIs "map" $value)) (print "SPANSCORE_KAFKA__" $key) $value -}}
{{- end -}}
{{- range $name, $value := merge (deepCopy .Values.env) $plain }}
- name: {{ quote $name }}
  value: {{ quote $value }}
{{- end }}
{{- range $name, $reference := $secret }}
- name: {{ quote $name }}
  valueFrom:
    secretKeyRef: {{ toJson $reference }}
{{- end }}
{{- end -}}

{{/* Text is a value, and a map is a reference to a Secret's key. */}}
{{- define "spanscore.kafkaVariables" -}}
{{- with .Values.kafka.brokers }}
BROKERS: {{ join "," . | quote }}
{{- end }}
{{- with .Values.kafka.topics }}
TOPICS: {{ join "," . | quote }}
{{- end }}
{{- if .Values.kafka.group }}
GROUP: {{ quote .Values.kafka.group }}
{{- else if and .Values.config (not (include "spanscore.config" . | fromJson | dig "kafka" "group" "")) }}
GROUP: {{ include "spanscore.fullname" . | quote }}
{{- end }}
{{- if .Values.kafka.tls.enabled }}
{{- range $setting, $key := include "spanscore.kafkaCertificates" . | fromYaml }}
TLS__{{ upper $setting }}_FILE: /etc/spanscore-kafka/{{ $key }}
{{- else }}
TLS: "true"
{{- end }}
{{- end }}
{{- with .Values.kafka.sasl }}
{{- if .mechanism }}
{{- $oauth := eq .mechanism "OAUTHBEARER" }}
SASL__MECHANISM: {{ .mechanism }}
SASL__{{ ternary "OAUTH__CLIENT_ID" "USERNAME" $oauth }}: {{ dict "name" .existingSecret "key" .usernameKey | toJson }}
SASL__{{ ternary "OAUTH__CLIENT_SECRET" "PASSWORD" $oauth }}: {{ dict "name" .existingSecret "key" .passwordKey | toJson }}
{{- if $oauth }}
SASL__OAUTH__TOKEN_URL: {{ quote .oauth.tokenUrl }}
{{- with .oauth.scope }}
SASL__OAUTH__SCOPE: {{ quote . }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end -}}

{{/* The TLS Secret's keys that are in use, by their part: ca, cert or key. */}}
{{- define "spanscore.kafkaCertificates" -}}
{{- $tls := .Values.kafka.tls }}
{{- range $part := list "ca" "cert" "key" }}
{{- with and $tls.existingSecret (get $tls (print $part "Key")) }}
{{ $part }}: {{ quote . }}
{{- end }}
{{- end }}
{{- end -}}
