{{- /* It is there even when empty, so that the first file changes no pod. */}}
{{- if not .Values.existingEvaluatorsConfigMap }}
apiVersion: v1
kind: ConfigMap
{{ include "spanscore.metadata" (dict "root" . "suffix" "-evaluators") }}
{{- with .Values.evaluatorFiles }}
data:
  {{- range $name, $text := . }}
  {{ quote $name }}: {{ include "spanscore.verbatim" (dict "name" $name "text" (toString $text)) }}
  {{- end }}
{{- end }}
{{- end }}
