{{- if .Values.prometheusRule.enabled }}
{{- $settings := .Values.prometheusRule }}
{{- $ours := printf "namespace=%q, job=%q" .Release.Namespace (include "spanscore.fullname" .) }}
{{- $text := .Files.Get "files/alerts.yaml" | replace `job=~".*spanscore.*"` $ours }}
{{- range $name, $value := $settings.thresholds }}
{{- $text = regexReplaceAllLiteral (printf `[0-9.]+ # %s\b` $name) $text (toJson $value | trimAll `"`) }}
{{- end }}
{{- range $settings.disabled }}
{{- if not (contains (printf "alert: %s\n" .) $text) }}{{ fail (printf "prometheusRule.disabled: no alert is named %s" .) }}{{ end }}
{{- end }}
{{- $groups := (fromYaml $text).groups }}
{{- with $settings.extraRules }}
{{- $groups = append $groups (dict "name" "spanscore.extra" "rules" (deepCopy .)) }}
{{- end }}
{{- range $group := $groups }}
{{- $kept := list }}
{{- range $rule := $group.rules }}
{{- if $rule.alert }}{{ $_ := set $rule "labels" (merge (dict) $settings.alertLabels ($rule.labels | default dict)) }}{{ end }}
{{- if not (has $rule.alert $settings.disabled) }}{{ $kept = append $kept $rule }}{{ end }}
{{- end }}
{{- $_ := set $group "rules" $kept }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "spanscore.metadata" (dict "root" . "labels" $settings.labels) }}
spec:
  groups: {{- toYaml $groups | nindent 4 }}
{{- end }}
