# The image that deploy/image/build.sh builds, pushed to a registry that the cluster can access.
image: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: []
# An existing ServiceAccount for all Pods, such as one that is bound to a cloud role for S3.
serviceAccountName: ""
# Listen on IPv6 as well as IPv4. Required if the cluster's Services are IPv6.
ipv6: false

coordinator:
  # The size of the state volume: journals, uploads, results and, without `s3.store`, all intermediate data.
  storage: 50Gi
  storageClass: ""
  resources:
    requests: { cpu: 1, memory: 1Gi }
    limits: { memory: 4Gi }
  nodeSelector: {}
  tolerations: []
  extraArgs: []

workers:
  replicas: 2
  # A worker derives its thread count and memory limit from these limits.
  resources:
    limits: { cpu: 4, memory: 8Gi }
  nodeSelector: {}
  tolerations: []
  extraArgs: []

# A PersistentVolumeClaim that all Pods mount read-only at `path`. Jobs read its files in place.
data:
  claim: ""
  path: /data

s3:
  # A Secret whose keys become environment variables, such as AWS_ACCESS_KEY_ID.
  secret: ""
  # An s3:// URL for intermediate data, which then bypasses the coordinator.
  store: ""
  # The s3:// URLs under which jobs may read inputs.
  dataRoots: []
