apiVersion: v2
name: spanwatch
description: Flags the spans of a streaming LLM answer that its prompt does not support
type: application
version: 0.1.0
appVersion: "0.1.0"
# Native sidecars are on by default from 1.29.
kubeVersion: ">=1.29.0-0"
keywords: [llm, hallucination, grpc, sidecar]
annotations:
  artifacthub.io/license: Apache-2.0
