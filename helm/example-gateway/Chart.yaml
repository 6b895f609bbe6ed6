apiVersion: v2
name: example-gateway
description: A gateway with spanwatch in its own pod
type: application
version: 0.1.0
kubeVersion: ">=1.29.0-0"
dependencies:
  - name: spanwatch
    version: 0.1.0
    repository: file://../spanwatch
