{{- include "spanscore.check" . }}
{{- if .Values.config }}
apiVersion: v1
kind: ConfigMap
{{ include "spanscore.metadata" (dict "root" .) }}
data:
  spanscore.yaml: {{ include "spanscore.verbatim" (dict "name" "config" "text" .Values.config) }}
{{- end }}
