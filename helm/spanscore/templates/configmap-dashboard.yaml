{{- if .Values.dashboard.enabled }}
{{- $name := include "spanscore.fullname" . }}
{{- $release := printf "%s/%s" .Release.Namespace $name }}
{{- $dashboard := .Files.Get "files/dashboard.json" | fromJson }}
{{- /* Grafana refuses two dashboards with one uid or title, so each release has its own. */}}
{{- $_ := set $dashboard "uid" (printf "spanscore-%s" (sha256sum $release | trunc 12)) }}
{{- $_ := set $dashboard "title" (printf "spanscore (%s)" $release) }}
{{- range $variable := $dashboard.templating.list }}
{{- with get (dict "namespace" $.Release.Namespace "job" $name) $variable.name }}
{{- $_ := set $variable "current" (dict "text" . "value" .) }}
{{- end }}
{{- end }}
apiVersion: v1
kind: ConfigMap
{{ include "spanscore.metadata" (merge (dict "root" . "suffix" "-dashboard") (pick .Values.dashboard "labels" "annotations")) }}
data:
  {{ .Release.Namespace }}.{{ $name }}.json: {{ toJson $dashboard | quote }}
{{- end }}
