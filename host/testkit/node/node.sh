#!/usr/bin/env bash
# A real one-node Kubernetes cluster in namespaces of its own, with no route out. It needs root.
#
# Usage: node.sh FOLDER up | down | run COMMAND...
#
# All of the node's files are in FOLDER, which must not exist before `up`. The programs come from
# `scripts/tools.sh kubectl kubelet`, and the images from images.sh. `up` prints the id of the node's process 1.
#
# Four things keep the machine as it was:
# - Ending process 1 of the namespaces removes every process, mount, link and firewall rule.
# - The node has one new cgroup in each hierarchy, and sees no other; see cgroups.sh.
# - /sys and /proc/sys are read-only, except for the sysctls of the node's own network.
# - /run, /var/lib, /var/log and the resolver's files are covered, and there is no default route.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
root=$(cd "$here/../../.." && pwd)
# shellcheck source=host/testkit/node/cgroups.sh
source "$here/cgroups.sh"

usage() { sed -n '2,7s/^# \?//p' "$0" >&2 && exit 2; }
[ $# -ge 2 ] || usage
state=$(realpath -m "$1")
images=${NODE_IMAGES:-$(realpath -m "${CARGO_TARGET_DIR:-$root/target}")/node-images}
# The unpacked Debian packages.
packages=$(realpath -m "$root/.tools/bin/containerd")
packages=${packages%/usr/bin/containerd}
node_ip=10.200.0.1 pods=10.201.0.0/24 services=10.202.0.0/24
path=$state/bin:$packages/usr/bin:$packages/usr/sbin:$root/.tools/bin:$PATH:/usr/sbin:/sbin
clean=(env -i PATH="$path" HOME="$state/home" KUBECONFIG="$state/kubeconfig" NODE_IMAGES="$images"
    CONTAINERD_NAMESPACE=k8s.io LANG=C.UTF-8)

fail() { echo "node.sh: $1" >&2 && exit 2; }

wait_for() {
    local end=$((SECONDS + 600))
    until "$@" >/dev/null 2>&1; do
        ((SECONDS < end)) || fail "gave up on '$*'; see $state/log"
        sleep 0.2
    done
}

# certificate NAME SUBJECT [OPTION...]
certificate() {
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj "$2" \
        -keyout "$1.key" -out "$1.crt" "${@:3}" 2>/dev/null
}

write_credentials() {
    local signed=(-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE)
    certificate ca /CN=test-ca
    certificate server /CN=kube-apiserver "${signed[@]}" \
        -addext "subjectAltName=IP:$node_ip,IP:127.0.0.1,IP:${services%.*}.1,DNS:kubernetes.default.svc"
    certificate admin /O=system:masters/CN=admin "${signed[@]}"
    openssl genrsa -out accounts.key 2048 2>/dev/null
    cat >kubeconfig <<END
apiVersion: v1
kind: Config
current-context: node
contexts: [{name: node, context: {cluster: node, user: admin}}]
clusters: [{name: node, cluster: {server: "https://$node_ip:6443", certificate-authority: $state/ca.crt}}]
users: [{name: admin, user: {client-certificate: $state/admin.crt, client-key: $state/admin.key}}]
END
    chmod 600 kubeconfig
}

write_configuration() {
    local name libraries=("$packages"/usr/lib/*-linux-gnu)
    # Some kernels have no NAT in nftables, so this is the legacy iptables.
    for name in iptables{,-save,-restore} ip6tables{,-save,-restore}; do
        printf '#!/bin/sh\nLD_LIBRARY_PATH=%s XTABLES_LIBDIR=%s/xtables exec %s %s "$@"\n' \
            "${libraries[0]}" "${libraries[0]}" "$packages/usr/sbin/xtables-legacy-multi" "$name" >"bin/$name"
        chmod +x "bin/$name"
    done

    cat >cni/10-node.conflist <<END
{"cniVersion": "1.0.0", "name": "node",
 "plugins": [{"type": "ptp", "ipam": {"type": "host-local", "subnet": "$pods", "routes": [{"dst": "0.0.0.0/0"}]}}]}
END
    cat >containerd.toml <<END
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs", "io.containerd.snapshotter.v1.btrfs",
  "io.containerd.snapshotter.v1.zfs", "io.containerd.snapshotter.v1.devmapper"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:1"
# Root may lack CAP_SYS_RESOURCE, and then nothing may ask for a lower score.
restrict_oom_score_adj = true
disable_apparmor = true
disable_hugetlb_controller = true
cni = {bin_dir = "$packages/usr/lib/cni", conf_dir = "$state/cni"}
END
    cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {anonymous: {enabled: false}, webhook: {enabled: false}, x509: {clientCAFile: $state/ca.crt}}
authorization: {mode: AlwaysAllow}
cgroupDriver: cgroupfs
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
clusterDNS: [$node_ip]
clusterDomain: cluster.local
resolvConf: ""
oomScoreAdj: 0
maxOpenFiles: $(ulimit -Hn)
# It reads the sysctls that are masked, and writes none.
protectKernelDefaults: true
failSwapOn: false
# The disk is the machine's, and no image can be pulled again. So nothing is evicted or collected to free it.
evictionHard: {memory.available: 100Mi}
imageGCHighThresholdPercent: 100
volumePluginDir: /var/lib/kubelet/volume-plugins
END
}

cover_the_machine() {
    local folder pair name
    hostname node
    mount -t tmpfs tmpfs /run
    for folder in lib log; do mount --bind "var-$folder" "/var/$folder"; done
    printf '127.0.0.1 localhost\n%s node\n' $node_ip >masks/hosts
    echo "nameserver $node_ip" >masks/resolv.conf
    for name in hosts resolv.conf; do
        # It may be a link into /run, which is now empty.
        [ -e "/etc/$name" ] || install -D /dev/null "$(realpath -m "/etc/$name" | grep '^/run/')"
        mount --bind "masks/$name" "/etc/$name"
    done
    mount --bind /dev/null /dev/kmsg
    mount_sys_with_own_cgroups

    mount --bind /proc/sys /proc/sys
    mount --bind /proc/sys/net /proc/sys/net
    mount -o remount,bind,ro /proc/sys
    # A kubelet insists on these values.
    for pair in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
        kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
        name=${pair%=*}
        echo "${pair#*=}" >"masks/${name##*/}"
        mount --bind "masks/${name##*/}" "/proc/sys/$name"
    done
    # These are new peer groups, since unshare has made every mount private.
    mount --make-rshared /
}

make_network() {
    ip link set lo up
    # Both ends stay in the node.
    ip link add node0 type veth peer name node1
    ip address add $node_ip/24 dev node0
    ip link set node0 up
    ip link set node1 up
    ip route add $services dev node0
    echo 1 >/proc/sys/net/ipv4/ip_forward
}

start() { "$@" >"log/$(basename "$1").log" 2>&1 & }

start_kubernetes() {
    local client=(--kubeconfig kubeconfig)
    start containerd --config containerd.toml
    start etcd --data-dir /run/etcd --unsafe-no-fsync --log-level warn
    start kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address $node_ip --service-cluster-ip-range $services \
        --tls-cert-file server.crt --tls-private-key-file server.key --client-ca-file ca.crt --authorization-mode RBAC \
        --service-account-key-file accounts.key --service-account-signing-key-file accounts.key \
        --service-account-issuer https://kubernetes.default.svc --kubelet-preferred-address-types InternalIP \
        --kubelet-client-certificate admin.crt --kubelet-client-key admin.key
    wait_for ctr version
    ctr images import --base-name localhost/pause "$images/pause.tar" >/dev/null
    wait_for kubectl get --raw /readyz
    # Without the last flag it makes a folder in /usr/libexec.
    start kube-controller-manager "${client[@]}" --leader-elect=false --secure-port 0 --root-ca-file ca.crt \
        --service-account-private-key-file accounts.key --node-monitor-grace-period 10m \
        --flex-volume-plugin-dir /var/lib/kubelet/volume-plugins
    start kube-scheduler "${client[@]}" --leader-elect=false --secure-port 0
    start kube-proxy "${client[@]}" --proxy-mode iptables --cluster-cidr $pods --conntrack-max-per-core 0 --oom-score-adj 0
    start kubelet "${client[@]}" --config kubelet.yaml --node-ip $node_ip
    start python3 "$here/dns.py" $node_ip
    wait_for kubectl wait --for=condition=Ready node/node --timeout=5s
    wait_for kubectl get serviceaccount default
}

# There is no provisioner. Unlike a hostPath, a local volume gets its Pod's fsGroup.
volumes() {
    local number
    cat <<END
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: local, annotations: {storageclass.kubernetes.io/is-default-class: "true"}}
provisioner: kubernetes.io/no-provisioner
volumeBindingMode: WaitForFirstConsumer
END
    for number in $(seq 24); do
        mkdir -p "volumes/$number"
        cat <<END
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: local-$number}
spec:
  capacity: {storage: 10Gi}
  accessModes: [ReadWriteOnce]
  storageClassName: local
  local: {path: $state/volumes/$number}
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: Exists}]}]}}
END
    done
}

# Process 1 of the namespaces.
init() {
    cd "$state"
    cover_the_machine
    make_network
    start_kubernetes
    volumes | kubectl apply -f - >/dev/null
    touch ready
    while :; do
        sleep 3600 &
        wait $!
    done
}

# Prints the id that process 1 has outside the namespaces. Fails if that is not this node's.
init_pid() {
    local pid
    pid=$(pgrep -P "$(cat "$state/pid")") && tr '\0' ' ' <"/proc/$pid/cmdline" | grep -qF "$state init" && echo "$pid"
}

up() {
    [ "$(id -u)" = 0 ] || fail "the node needs root, since it runs a kubelet and makes namespaces and cgroups"
    [ -e "$images/pause.tar" ] || fail "there are no images; run images.sh"
    [ ! -e "$state" ] || fail "$state exists; run 'node.sh $state down' first"
    mkdir -p "$state"/{bin,home,log,cni,var-lib,var-log,masks,volumes}
    cd "$state"
    write_credentials
    write_configuration
    make_cgroups "oarlock-node-$$"
    (
        join_cgroups
        echo $BASHPID >pid
        exec setsid "${clean[@]}" unshare --mount --net --pid --ipc --uts --cgroup --fork --kill-child --mount-proc \
            "$here/node.sh" "$state" init
    ) </dev/null >log/init.log 2>&1 &
    leave_top_cgroup
    wait_for sh -c "[ -e ready ] || ! kill -0 $!"
    [ -e ready ] || fail "the node has ended: $(cat log/init.log)"
    init_pid
}

down() {
    local pid
    [ -e "$state" ] || return 0
    [ -e "$state/kubelet.yaml" ] || fail "$state is not a node's folder"
    cd "$state"
    if pid=$(init_pid 2>/dev/null); then
        kill -KILL "$pid"
        wait_for test ! -e "/proc/$pid/ns/net"
    fi
    wait_for remove_cgroups
    cd /
    rm -rf --one-file-system "$state"
}

run() {
    local pid
    pid=$(init_pid) || fail "the node in $state is not up"
    exec nsenter --target "$pid" --mount --net --pid --uts --ipc --wdns="$PWD" "${clean[@]}" "$@"
}

case $2 in
    up | down | init) "$2" ;;
    run) run "${@:3}" ;;
    *) usage ;;
esac
