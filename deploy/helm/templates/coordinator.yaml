{{- $secrets := list "cluster.toml" "token" "worker-token" "tls.crt" "tls.key" "ca.crt" }}
{{- $pod := dict "root" . "componentValues" .Values.coordinator "component" "coordinator" "secrets" $secrets }}
apiVersion: v1
kind: Service
metadata:
  name: {{ quote .Release.Name }}
spec:
  selector: {{- include "spotsne.selector" $pod | nindent 4 }}
  ports:
    - { name: grpc, port: 7700 }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name }}-coordinator
spec:
  serviceName: {{ quote .Release.Name }}
  replicas: 1
  selector:
    matchLabels: {{- include "spotsne.selector" $pod | nindent 6 }}
  template:
    metadata:
      labels: {{- include "spotsne.selector" $pod | nindent 8 }}
    spec:
      {{- include "spotsne.pod" $pod | nindent 6 }}
      containers:
        - name: coordinator
          {{- include "spotsne.container" $pod | nindent 10 }}
            - { name: state, mountPath: /state }
          args:
            - coordinator
            - --log=json
            - --state=/state
            - --listen={{ if .Values.ipv6 }}[::]{{ else }}0.0.0.0{{ end }}:7700
            - --advertise={{ .Release.Name }}.{{ .Release.Namespace }}.svc
            - --token-file=/secret/token
            - --worker-token-file=/secret/worker-token
            - --tls-certificate=/secret/tls.crt
            - --tls-key=/secret/tls.key
            - --tls-authority=/secret/ca.crt
            {{- with .Values.s3.store }}
            - {{ printf "--store=%s" . | quote }}
            {{- end }}
            {{- range concat .Values.s3.dataRoots (empty .Values.data.claim | ternary (list) (list .Values.data.path)) }}
            - {{ printf "--data-root=%s" . | quote }}
            {{- end }}
            {{- range .Values.coordinator.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - { name: grpc, containerPort: 7700 }
          {{- /* The built-in gRPC probe supports neither the bearer token nor TLS. */}}
          startupProbe:
            exec: &probe
              command:
                - spotsne
                - health
                - --cluster=/secret/cluster.toml
                - --address={{ if .Values.ipv6 }}[::1]{{ else }}127.0.0.1{{ end }}:7700
            periodSeconds: 1
            timeoutSeconds: 10
            failureThreshold: 600
          readinessProbe: { exec: *probe, timeoutSeconds: 10 }
          livenessProbe: { exec: *probe, periodSeconds: 30, timeoutSeconds: 30 }
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.coordinator.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: { storage: {{ quote .Values.coordinator.storage }} }
