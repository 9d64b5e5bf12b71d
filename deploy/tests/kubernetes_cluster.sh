# Starts a single-node Kubernetes cluster on a host with cgroup v1.

NODE_ADDRESS=10.88.0.1
SERVICE_CIDR=10.96.0.0/24

isolate_node() {
    hostname node
    ip link add cni0 type bridge
    ip address add $NODE_ADDRESS/24 dev cni0
    ip link set cni0 up
    ip route add $SERVICE_CIDR dev cni0
    mkdir lib log
    mount --bind lib /var/lib
    mount --bind log /var/log
    echo "nameserver $NODE_ADDRESS" >resolv.conf
    mount --bind resolv.conf /etc/resolv.conf
    # The kubelet writes these host-wide sysctls, so bind-mount private copies over them.
    for setting in vm/{overcommit_memory,panic_on_oom} kernel/{panic,panic_on_oops} kernel/keys/root_max{keys,bytes}; do
        cat /proc/sys/$setting >${setting##*/}
        mount --bind ${setting##*/} /proc/sys/$setting
    done
    mount --make-rshared /
    for controller in /sys/fs/cgroup/*/; do mkdir -p "$controller/$CGROUP"; done
    for setting in cpuset.{cpus,mems}; do cat /sys/fs/cgroup/cpuset/$setting >"/sys/fs/cgroup/cpuset/$CGROUP/$setting"; done
}

start_control_plane() {
    export KUBECONFIG=$TEST_DIRECTORY/kubeconfig
    local token
    token=$(openssl rand -hex 16)
    echo "$token,admin,1,system:masters" >tokens
    openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out certificate -subj /CN=test \
        -addext subjectAltName=IP:$NODE_ADDRESS,IP:10.96.0.1 2>/dev/null
    cat >"$KUBECONFIG" <<CONF
apiVersion: v1
kind: Config
current-context: test
contexts: [{ name: test, context: { cluster: test, user: test } }]
clusters: [{ name: test, cluster: { server: "https://$NODE_ADDRESS:6443", certificate-authority: $TEST_DIRECTORY/certificate } }]
users: [{ name: test, user: { token: "$token" } }]
CONF
    chmod 600 "$KUBECONFIG"
    start_daemon etcd --data-dir etcd
    start_daemon kube-apiserver --etcd-servers=http://127.0.0.1:2379 --advertise-address=$NODE_ADDRESS \
        --service-cluster-ip-range=$SERVICE_CIDR --tls-cert-file=certificate --tls-private-key-file=key \
        --token-auth-file=tokens --authorization-mode=RBAC --service-account-issuer=test \
        --service-account-key-file=key --service-account-signing-key-file=key \
        --kubelet-preferred-address-types=InternalIP
    wait_until kubectl get --raw /readyz
    local common_flags=(--kubeconfig=kubeconfig --leader-elect=false --secure-port=0)
    start_daemon kube-controller-manager "${common_flags[@]}" --root-ca-file=certificate \
        --service-account-private-key-file=key --flex-volume-plugin-dir="$TEST_DIRECTORY/plugins"
    start_daemon kube-scheduler "${common_flags[@]}"
}

# Builds the Pod sandbox (pause) image from busybox, so that the test needs no registry.
import_pause_image() {
    tar -C /bin --dereference -cf layer.tar busybox
    jq --null-input --arg layer "sha256:$(sha256sum <layer.tar | cut -c -64)" '{
        architecture: "amd64", os: "linux", rootfs: {type: "layers", diff_ids: [$layer]},
        config: {Entrypoint: ["/busybox", "sleep", "inf"]}}' >config.json
    echo '[{"Config": "config.json", "RepoTags": ["localhost/pause:1"], "Layers": ["layer.tar"]}]' >manifest.json
    tar -c manifest.json config.json layer.tar | ctr --namespace k8s.io images import - >/dev/null
}

start_node() {
    mkdir cni
    cat >cni/test.conflist <<CONF
{"cniVersion": "1.0.0", "name": "test", "plugins": [{"type": "bridge", "bridge": "cni0", "isGateway": true,
  "hairpinMode": true, "ipam": {"type": "host-local", "subnet": "10.88.0.0/24", "routes": [{"dst": "$SERVICE_CIDR"}]}}]}
CONF
    # The OOM score settings of containerd, the kubelet and kube-proxy let them run without CAP_SYS_RESOURCE.
    cat >containerd.toml <<CONF
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:1"
restrict_oom_score_adj = true
cni = { bin_dir = "/usr/lib/cni", conf_dir = "$TEST_DIRECTORY/cni" }
CONF
    cat >kubelet.yaml <<CONF
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupRoot: /$CGROUP
oomScoreAdj: 0
volumePluginDir: $TEST_DIRECTORY/plugins
clusterDNS: [$NODE_ADDRESS]
clusterDomain: cluster.local
resolvConf: ""
authentication: { anonymous: { enabled: true }, webhook: { enabled: false } }
authorization: { mode: AlwaysAllow }
imageGCHighThresholdPercent: 100
evictionHard: { memory.available: 100Mi }
CONF
    cat >Corefile <<CONF
.:53 {
    bind $NODE_ADDRESS
    kubernetes cluster.local in-addr.arpa {
        kubeconfig $KUBECONFIG test
    }
}
CONF
    start_daemon containerd --config containerd.toml
    wait_until ctr version
    import_pause_image
    ctr --namespace k8s.io images import "$WORK_DIRECTORY/image.tar" >/dev/null
    start_daemon kubelet --config=kubelet.yaml --kubeconfig=kubeconfig --node-ip=$NODE_ADDRESS
    start_daemon kube-proxy --kubeconfig=kubeconfig --proxy-mode=nftables --conntrack-max-per-core=0 --oom-score-adj=0
    start_daemon coredns -conf Corefile
    wait_until kubectl wait --for=condition=Ready node/node --timeout=5s
    wait_until kubectl get serviceaccount default
}

# Creates a static PersistentVolume of the directory $TEST_DIRECTORY/NAME, since the cluster has no provisioner.
create_persistent_volume() {
    mkdir -p "$TEST_DIRECTORY/$1"
    kubectl apply --filename - >/dev/null <<CONF
apiVersion: v1
kind: PersistentVolume
metadata: { name: $1 }
spec:
  capacity: { storage: 50Gi }
  accessModes: [ReadWriteOnce]
  local: { path: $TEST_DIRECTORY/$1 }
  nodeAffinity:
    required:
      nodeSelectorTerms: [{ matchExpressions: [{ key: kubernetes.io/hostname, operator: Exists }] }]
CONF
}

isolate_node
start_control_plane
start_node
create_persistent_volume state
