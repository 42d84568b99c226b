apiVersion: v1
kind: Service
{{ include "spanscore.metadata" (dict "root" .) }}
spec:
  clusterIP: None
  # A replica that cannot reach Kafka is not ready, and that is when its metrics matter most.
  publishNotReadyAddresses: true
  selector: {{- include "spanscore.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: {{ int .Values.server.port }}, targetPort: metrics}
