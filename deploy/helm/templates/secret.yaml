{{- $name := .Release.Name }}
{{- $host := printf "%s.%s.svc" $name .Release.Namespace }}
{{- $address := printf "%s:7700" $host }}
{{- /* An upgrade keeps the tokens and the certificate, so that copies of cluster.toml remain valid. */}}
{{- $data := (lookup "v1" "Secret" .Release.Namespace $name).data | default dict }}
{{- if not $data }}
  {{- $token := randAlphaNum 48 }}
  {{- $authority := genCA "spotsne authority" 3650 }}
  {{- $server := genSignedCert "spotsne" (list "127.0.0.1" "::1") (list $host "localhost") 3650 $authority }}
  {{- $cluster := dict "address" $address "token" $token "certificate" $authority.Cert | toToml }}
  {{- $files := dict "token" $token "tls.crt" $server.Cert "tls.key" $server.Key "ca.crt" $authority.Cert "cluster.toml" $cluster }}
  {{- range $key, $text := $files }}
    {{- $_ := set $data $key (b64enc $text) }}
  {{- end }}
{{- end }}
{{- /* The Secret of an earlier release has no worker token. */}}
{{- if not (hasKey $data "worker-token") }}
  {{- $token := randAlphaNum 48 }}
  {{- $cluster := dict "address" $address "token" $token "certificate" (get $data "ca.crt" | b64dec) | toToml }}
  {{- $_ := set $data "worker-token" (b64enc $token) }}
  {{- $_ := set $data "worker.toml" (b64enc $cluster) }}
{{- end }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ quote $name }}
data: {{ toJson $data }}
