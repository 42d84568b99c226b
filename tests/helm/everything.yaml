# Every part of the chart, turned on.
image: {repository: example.com/spanscore, tag: "1.2"}
imagePullSecrets: [{name: registry}]
config: |
  sinks:
    otlp: {endpoint: "https://otlp.example.com", headers: {authorization: "Bearer ${OTLP_TOKEN}"}}
  evaluators:
    length: {python: "evaluators/length.py:evaluate"}
  tasks:
    all: {sample: 10%, evaluators: [length]}
evaluatorFiles:
  length.py: |
    def evaluate(output):
        return len(output)
kafka:
  brokers: [a.kafka:9093, b.kafka:9093]
  topics: [spans, more_spans]
  tls: {enabled: true, existingSecret: kafka-tls, certKey: tls.crt, keyKey: tls.key}
  sasl:
    mechanism: OAUTHBEARER
    existingSecret: kafka-login
    oauth: {tokenUrl: "https://login.example.com/token", scope: kafka}
secretEnv:
  OTLP_TOKEN: {name: otlp, key: token}
env: {TZ: UTC}
envFrom: [{secretRef: {name: more}}]
podDisruptionBudget: {maxUnavailable: 25%}
serviceAccount: {annotations: {team: ml}}
serviceMonitor: {enabled: true, labels: {release: prometheus}}
prometheusRule:
  enabled: true
  alertLabels: {team: ml}
  disabled: [SpanscoreRestartNeeded]
  thresholds: {lagSeconds: 25000000, scoreDrop: 0.25}
  extraRules:
    - alert: Leak
      expr: sum by (task) (increase(spanscore_labels_total{label="leaked"}[5m])) > 0
      annotations: {summary: "{{ $labels.task }} leaked a name"}
dashboard: {enabled: true, annotations: {grafana_folder: ML}}
networkPolicy:
  enabled: true
  ingressFrom: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
  egress: [{ports: [{port: 9093}, {port: 443}]}]
keda: {enabled: true, lagThreshold: 10000000, prometheusUrl: "http://prometheus:9090"}
podAnnotations: {owner: ml}
podLabels: {tier: background}
priorityClassName: low
nodeSelector: {kubernetes.io/os: linux}
tolerations: [{key: spot, operator: Exists}]
affinity:
  podAntiAffinity:
    requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname}]
topologySpreadConstraints: [{maxSkew: 1, topologyKey: zone, whenUnsatisfiable: ScheduleAnyway}]
folders: {evaluators/models: {persistentVolumeClaim: {claimName: models}, subPath: v1}}
extraVolumes: [{name: scores, persistentVolumeClaim: {claimName: scores}}]
extraVolumeMounts: [{name: scores, mountPath: /scores}]
