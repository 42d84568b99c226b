{{- $sasl := .Values.kafka.sasl }}
{{- $certificates := include "spanscore.kafkaCertificates" . | fromYaml }}
{{- if and .Values.keda.enabled (or $sasl.mechanism $certificates) }}
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
{{ include "spanscore.metadata" (dict "root" .) }}
spec:
  secretTargetRef:
    {{- range $part, $key := $certificates }}
    - {{ dict "parameter" $part "name" $.Values.kafka.tls.existingSecret "key" $key | toJson }}
    {{- end }}
    {{- if $sasl.mechanism }}
    - {{ dict "parameter" "username" "name" $sasl.existingSecret "key" $sasl.usernameKey | toJson }}
    - {{ dict "parameter" "password" "name" $sasl.existingSecret "key" $sasl.passwordKey | toJson }}
    {{- end }}
  {{- if $sasl.oauth.tokenUrl }}
  env:
    - {parameter: oauthTokenEndpointUri, name: SPANSCORE_KAFKA__SASL__OAUTH__TOKEN_URL, containerName: spanscore}
    {{- if $sasl.oauth.scope }}
    - {parameter: scopes, name: SPANSCORE_KAFKA__SASL__OAUTH__SCOPE, containerName: spanscore}
    {{- end }}
  {{- end }}
{{- end }}
