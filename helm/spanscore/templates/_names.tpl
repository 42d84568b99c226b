{{/* Short enough to take the longest suffix, -evaluators. */}}
{{- define "spanscore.fullname" -}}
{{- $default := ternary .Release.Name (printf "%s-spanscore" .Release.Name) (contains "spanscore" .Release.Name) -}}
{{- .Values.fullnameOverride | default $default | trunc 52 | trimSuffix "-" -}}
{{- end -}}

{{- define "spanscore.selector" -}}
app.kubernetes.io/name: spanscore
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "spanscore.labels" -}}
{{ include "spanscore.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end -}}

{{/* Takes `root`, and optionally a name's `suffix`, `labels` and `annotations`. */}}
{{- define "spanscore.metadata" -}}
metadata:
  name: {{ include "spanscore.fullname" .root }}{{ .suffix }}
  namespace: {{ .root.Release.Namespace | quote }}
  labels:
    {{- include "spanscore.labels" .root | fromYaml | merge (deepCopy (.labels | default dict)) | toYaml | nindent 4 }}
  {{- with .annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end -}}

{{- define "spanscore.serviceAccount" -}}
{{- $default := ternary (include "spanscore.fullname" .) "default" .Values.serviceAccount.create -}}
{{- .Values.serviceAccount.name | default $default -}}
{{- end -}}

{{- define "spanscore.image" -}}
{{- with .Values.image -}}
{{- required "image.repository is missing; build the Dockerfile, push the image, and name it here" .repository -}}
{{- if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end -}}
{{- end -}}
{{- end -}}

{{/* Where a path from the config's folder leads in the pod. */}}
{{- define "spanscore.inPod" -}}
{{- isAbs . | ternary . (print "/etc/spanscore/" .) | clean -}}
{{- end -}}
