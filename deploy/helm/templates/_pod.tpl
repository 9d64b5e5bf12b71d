{{- define "spotsne.selector" -}}
app.kubernetes.io/name: spotsne
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/component: {{ .component }}
{{- end }}

{{/* Pod spec fields common to the coordinator and the workers. `componentValues` is the component's section of the values. */}}
{{- define "spotsne.pod" -}}
{{- with .root.Values.serviceAccountName -}}
serviceAccountName: {{ quote . }}
{{ end -}}
automountServiceAccountToken: false
enableServiceLinks: false
terminationGracePeriodSeconds: 60
imagePullSecrets: {{ toJson .root.Values.imagePullSecrets }}
nodeSelector: {{ toJson .componentValues.nodeSelector }}
tolerations: {{ toJson .componentValues.tolerations }}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: { type: RuntimeDefault }
volumes:
  - { name: scratch, emptyDir: {} }
  - name: secret
    secret:
      secretName: {{ .root.Release.Name | quote }}
      defaultMode: 0440
      items:
        {{- range .secrets }}
        - { key: {{ . }}, path: {{ . }} }
        {{- end }}
  {{- with .root.Values.data.claim }}
  - name: data
    persistentVolumeClaim: { claimName: {{ quote . }}, readOnly: true }
  {{- end }}
{{- end }}

{{/* Container fields common to both components. Ends inside `volumeMounts`, so the caller can append mounts. */}}
{{- define "spotsne.container" -}}
image: {{ required "set `image` to the image that deploy/image/build.sh builds" .root.Values.image | quote }}
imagePullPolicy: {{ .root.Values.imagePullPolicy }}
resources: {{ toJson .componentValues.resources }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
{{- with .root.Values.s3.secret }}
envFrom:
  - secretRef: { name: {{ quote . }} }
{{- end }}
volumeMounts:
  - { name: scratch, mountPath: /tmp }
  - { name: secret, mountPath: /secret, readOnly: true }
  {{- if .root.Values.data.claim }}
  - { name: data, mountPath: {{ quote .root.Values.data.path }}, readOnly: true }
  {{- end }}
{{- end }}
