{{- $pod := dict "root" . "componentValues" .Values.workers "component" "worker" "secrets" (list "worker.toml") }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-worker
spec:
  replicas: {{ .Values.workers.replicas }}
  {{- /* All at once, since workers hold no state, and old ones may be unable to join an upgraded coordinator. */}}
  strategy:
    rollingUpdate: { maxUnavailable: 100% }
  selector:
    matchLabels: {{- include "spotsne.selector" $pod | nindent 6 }}
  template:
    metadata:
      labels: {{- include "spotsne.selector" $pod | nindent 8 }}
    spec:
      {{- include "spotsne.pod" $pod | nindent 6 }}
      containers:
        - name: worker
          {{- include "spotsne.container" $pod | nindent 10 }}
          env:
            - name: POD
              valueFrom: { fieldRef: { fieldPath: metadata.name } }
          args:
            - worker
            - --log=json
            - --cluster=/secret/worker.toml
            - --name=$(POD)
            {{- range .Values.workers.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- /* No liveness probe: restarting a worker does not help when the coordinator is unreachable. */}}
          readinessProbe:
            exec:
              command: [spotsne, health, --cluster=/secret/worker.toml]
            periodSeconds: 5
            timeoutSeconds: 10
