image:
  # Required. Build the repository's Dockerfile and push it to your own registry.
  repository: ""
  # Defaults to the chart's appVersion. A digest wins over a tag.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The text of spanscore.yaml: `--set-file config=spanscore.yaml`, or `config: |` here. It is text because
# Helm would rewrite a map, turning `yes` into `true` and rounding long numbers.
config: ""
# Instead of `config`: a ConfigMap with the key spanscore.yaml.
existingConfigMap: ""

# The folder evaluators/ beside the config, by file name:
# --set-file 'evaluatorFiles.policy\.py=evaluators/policy.py'
evaluatorFiles: {}
# Instead of `evaluatorFiles`: a ConfigMap with a key for each file.
existingEvaluatorsConfigMap: ""
# A volume for each `{folder: }` param, by its path from the config's folder. `subPath` picks a folder in it.
# folders: {evaluators/models/toxic: {persistentVolumeClaim: {claimName: models}, subPath: toxic}}
folders: {}

# What is set here wins over the config's `kafka` section.
kafka:
  brokers: []
  topics: []
  # Defaults to the config's, and then to the release's full name, so that two releases each see all spans.
  group: ""
  tls:
    # Without a Secret, the system's authorities are trusted.
    enabled: false
    existingSecret: ""
    # The Secret's keys. For mutual TLS, set certKey and keyKey (such as tls.crt and tls.key).
    caKey: ca.crt
    certKey: ""
    keyKey: ""
  sasl:
    # PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER.
    mechanism: ""
    existingSecret: ""
    # The Secret's keys. For OAUTHBEARER they hold the client's id and secret.
    usernameKey: username
    passwordKey: password
    oauth:
      tokenUrl: ""
      scope: ""

# Variables for the config's ${NAME} references.
# secretEnv: {PHOENIX_API_KEY: {name: phoenix, key: api-key}}
secretEnv: {}
env: {}
envFrom: []

# Replicas beyond the topics' partitions stay idle. Ignored with KEDA.
replicaCount: 2

# The daemon keeps 384Mi of the memory limit (a quarter, if that is more). Each worker takes
# `sandbox.memory` and 48Mi, so 2Gi allows five. The chart refuses a limit that is too small.
resources:
  requests: {cpu: 500m, memory: 1Gi}
  limits: {memory: 2Gi}

# 0 means the config's `kafka.shutdown_timeout` and 15 seconds more.
terminationGracePeriodSeconds: 0

podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

server:
  # Where /metrics and the probes listen. Write "[::]" in an IPv6 cluster.
  host: 0.0.0.0
  port: 9464

# The server starts once the evaluators have loaded.
startupProbe: {periodSeconds: 2, timeoutSeconds: 5, failureThreshold: 150}
livenessProbe: {periodSeconds: 10, timeoutSeconds: 5, failureThreshold: 6}
readinessProbe: {periodSeconds: 5, timeoutSeconds: 5, failureThreshold: 3}

# These meet the Restricted pod security standard. The jail needs nothing more.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

serviceAccount:
  create: true
  name: ""
  annotations: {}

serviceMonitor:
  enabled: false
  # What your Prometheus selects by, such as {release: kube-prometheus-stack}.
  labels: {}
  interval: 30s

prometheusRule:
  enabled: false
  labels: {}
  # Added to every alert, for routing.
  alertLabels: {}
  # Names of alerts to leave out.
  disabled: []
  thresholds:
    # How far a mean must worsen, as a share of its past value.
    scoreDrop: 0.04
    # The fewest scores, in the last hour and in the day before it, that a comparison needs.
    minScores: 100
    errorRatio: 0.05
    # How old the oldest waiting work of a task or a sink may be.
    lagSeconds: 300
  # More rules, as Prometheus reads them. Helm leaves their {{ }} alone.
  extraRules: []

dashboard:
  enabled: false
  # What Grafana's sidecar selects by.
  labels: {grafana_dashboard: "1"}
  annotations: {}

networkPolicy:
  enabled: false
  # NetworkPolicy peers that may reach the metrics port. Empty allows any. Other ports are closed.
  ingressFrom: []
  # NetworkPolicy egress rules for Kafka and the sinks; DNS is added. Empty leaves egress open.
  egress: []

keda:
  enabled: false
  minReplicas: 1
  maxReplicas: 8
  # Waiting records (not spans) for each replica.
  lagThreshold: 1000
  # With Prometheus' address, KEDA also keeps the age of waiting work below lagSeconds. Only that shows a
  # slow evaluator.
  prometheusUrl: ""
  lagSeconds: 60
  # Each step rebalances the group, so steps are kept apart.
  behavior:
    scaleUp: {stabilizationWindowSeconds: 120}
    scaleDown: {stabilizationWindowSeconds: 600}

fullnameOverride: ""
podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
topologySpreadConstraints: []
extraVolumes: []
extraVolumeMounts: []
