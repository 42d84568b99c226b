apiVersion: v2
name: spanscore
description: Scores live LLM traffic. OTLP spans in from Kafka, sandboxed evaluations out.
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.27.0-0"
keywords: [llm, evaluation, opentelemetry, kafka]
