apiVersion: v2
name: spotsne
description: A spotsne coordinator and its workers
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
