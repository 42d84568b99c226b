{{- $name := include "spanscore.fullname" . }}
{{- $certificates := include "spanscore.kafkaCertificates" . | fromYaml }}
apiVersion: apps/v1
kind: Deployment
{{ include "spanscore.metadata" (dict "root" .) }}
spec:
  {{- if not .Values.keda.enabled }}
  replicas: {{ int .Values.replicaCount }}
  {{- end }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{- include "spanscore.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "spanscore.selector" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        checksum/restart-settings: {{ include "spanscore.restartChecksum" . | quote }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      serviceAccountName: {{ include "spanscore.serviceAccount" . }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ include "spanscore.gracePeriod" . }}
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- range $key := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" }}
      {{- with get $.Values $key }}
      {{ $key }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      containers:
        - name: spanscore
          image: {{ include "spanscore.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [run, -c, /etc/spanscore/spanscore.yaml]
          env: {{- include "spanscore.environment" . | trim | nindent 12 }}
          {{- with .Values.envFrom }}
          envFrom: {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: metrics, containerPort: {{ int .Values.server.port }}}
          {{- range $probe, $path := dict "startupProbe" "/healthz" "livenessProbe" "/healthz" "readinessProbe" "/readyz" }}
          {{ $probe }}:
            httpGet: {path: {{ $path }}, port: metrics}
            {{- with get $.Values $probe }}{{ toYaml . | nindent 12 }}{{ end }}
          {{- end }}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext: {{- toYaml .Values.securityContext | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          {{- /* Whole ConfigMaps: a subPath is never updated, and a list of items would change the pod. */}}
          volumeMounts:
            - {name: config, mountPath: /etc/spanscore, readOnly: true}
            - {name: evaluators, mountPath: /etc/spanscore/evaluators, readOnly: true}
            {{- range $path, $volume := .Values.folders }}
            - name: folder-{{ sha1sum $path | trunc 10 }}
              mountPath: {{ include "spanscore.inPod" $path | quote }}
              readOnly: true
              {{- with $volume.subPath }}
              subPath: {{ quote . }}
              {{- end }}
            {{- end }}
            - {name: tmp, mountPath: /tmp}
            {{- if $certificates }}
            - {name: kafka-tls, mountPath: /etc/spanscore-kafka, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - name: config
          configMap:
            name: {{ .Values.existingConfigMap | default $name | quote }}
        - name: evaluators
          configMap:
            name: {{ .Values.existingEvaluatorsConfigMap | default (print $name "-evaluators") | quote }}
        {{- range $path, $volume := .Values.folders }}
        - name: folder-{{ sha1sum $path | trunc 10 }}
          {{- omit $volume "subPath" | toYaml | nindent 10 }}
        {{- end }}
        - name: tmp
          # Open traces and sessions spill here, up to `windows.max_disk` each.
          emptyDir: {}
        {{- if $certificates }}
        - name: kafka-tls
          secret:
            secretName: {{ quote .Values.kafka.tls.existingSecret }}
            {{- /* A cluster's CA Secret may hold its private key too. */}}
            items:
              {{- range values $certificates | uniq | sortAlpha }}
              - {key: {{ quote . }}, path: {{ quote . }}}
              {{- end }}
        {{- end }}
        {{- with .Values.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
