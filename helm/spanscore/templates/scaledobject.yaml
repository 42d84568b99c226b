{{- if .Values.keda.enabled }}
{{- /* Helm renders this file early, and a missing config is the better message. */}}
{{- include "spanscore.check" . }}
{{- $name := include "spanscore.fullname" . }}
{{- $kafka := .Values.kafka }}
{{- $written := (include "spanscore.config" . | fromJson).kafka | default dict }}
{{- $found := dict }}
{{- range $key, $default := dict "brokers" "" "topics" "otlp_spans" "group" $name }}
{{- $value := get $kafka $key | default (get $written $key) | default (and $.Values.config $default) | join "," }}
{{- if or (not $value) (contains "${" $value) }}{{ fail (printf "KEDA cannot read the config; set kafka.%s in the values" $key) }}{{ end }}
{{- $_ := set $found $key $value }}
{{- end }}
{{- if or (and $written.tls (not $kafka.tls.enabled)) (and $written.sasl (not $kafka.sasl.mechanism)) }}
{{- fail "KEDA cannot read the config; set kafka.tls and kafka.sasl in the values" }}
{{- end }}
{{- if gt (int .Values.keda.minReplicas) (int .Values.keda.maxReplicas) }}{{ fail "keda.minReplicas is above keda.maxReplicas" }}{{ end }}
{{- $mechanisms := dict "" "none" "PLAIN" "plaintext" "SCRAM-SHA-256" "scram_sha256" "SCRAM-SHA-512" "scram_sha512" "OAUTHBEARER" "oauthbearer" }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
{{ include "spanscore.metadata" (dict "root" .) }}
spec:
  scaleTargetRef: {name: {{ $name }}}
  minReplicaCount: {{ int .Values.keda.minReplicas }}
  maxReplicaCount: {{ int .Values.keda.maxReplicas }}
  advanced:
    horizontalPodAutoscalerConfig:
      behavior: {{- toYaml .Values.keda.behavior | nindent 8 }}
  triggers:
    {{- range splitList "," (nospace $found.topics) | compact }}
    - type: kafka
      metadata:
        bootstrapServers: {{ nospace $found.brokers | quote }}
        consumerGroup: {{ quote $found.group }}
        topic: {{ quote . }}
        lagThreshold: {{ int64 $.Values.keda.lagThreshold | quote }}
        # More replicas do not help a partition that waits for a sink.
        excludePersistentLag: "true"
        # The oldest protocol that Kafka 4 speaks.
        version: 2.1.0
        tls: {{ ternary "enable" "disable" $kafka.tls.enabled }}
        sasl: {{ get $mechanisms $kafka.sasl.mechanism }}
      {{- if or $kafka.sasl.mechanism (include "spanscore.kafkaCertificates" $) }}
      authenticationRef: {name: {{ $name }}}
      {{- end }}
    {{- end }}
    {{- with .Values.keda.prometheusUrl }}
    - type: prometheus
      # An age is not shared out among replicas.
      metricType: Value
      metadata:
        serverAddress: {{ quote . }}
        # More replicas do not speed up a provider or a sink.
        query: {{ printf `max(spanscore_lag_seconds{namespace=%q, job=%q, stage!~"(judges|overflow.sink)[.].*"})` $.Release.Namespace $name | quote }}
        threshold: {{ int64 $.Values.keda.lagSeconds | quote }}
    {{- end }}
{{- end }}
