# The first process of the cluster's namespaces: `sh init.sh TOOLS node|no-node`, in the cluster's folder.
# It ends when its standard input closes, and the kernel then ends all the rest.
set -eu
read -r _ host_id _ </proc/self/uid_map
[ "$host_id" != 0 ] || { echo "Not as the host's root." >&2; exit 1; }

trap exit TERM
exec 3<&0
(read -r _ <&3 || kill $$) &

here=$PWD
mkdir tools
mount --bind "$1" tools
PATH=$here/tools/bin:$here/tools/debian/usr/bin:$here/tools/debian/usr/sbin:$PATH

hostname node
ip link set lo up
ip link add eth0 type veth peer name eth1
ip address add 10.77.0.1/24 dev eth0
ip link set eth0 up
ip link set eth1 up
ip route add default via 10.77.0.2
# There is no kube-proxy, so the API server listens at its Service's address itself.
ip address add 10.96.0.1/32 dev lo

for folder in /run /var/lib /var/log /opt; do mount -t tmpfs tmpfs $folder; done
mount -t sysfs sysfs /sys
mount -t tmpfs tmpfs /sys/fs/cgroup
while IFS=: read -r _ controllers _; do
  [ -n "$controllers" ] || continue
  folder=/sys/fs/cgroup/${controllers#name=}
  mkdir "$folder"
  case $controllers in
    name=*) mount -t cgroup -o "none,$controllers" cgroup "$folder" ;;
    *) mount -t cgroup -o "$controllers" cgroup "$folder" ;;
  esac
done </proc/self/cgroup
mount --make-rshared /

etcd --data-dir /run/etcd --unsafe-no-fsync >etcd.log 2>&1 &
# It gives up if etcd is slow to start.
while true; do
  kube-apiserver --etcd-servers=http://127.0.0.1:2379 --secure-port=443 --advertise-address=10.77.0.1 \
    --endpoint-reconciler-type=none --cert-dir=certs --token-auth-file=tokens.csv --authorization-mode=RBAC \
    --enable-admission-plugins=OwnerReferencesPermissionEnforcement \
    --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key \
    --service-account-issuer=https://10.96.0.1 --service-cluster-ip-range=10.96.0.0/24 \
    --kubelet-preferred-address-types=InternalIP --audit-policy-file=audit.json --audit-log-path=audit.log \
    --audit-log-maxsize=0 >>apiserver.log 2>&1 || sleep 1
done &
until kubectl --kubeconfig=admin.json get --raw /readyz >/dev/null 2>&1; do sleep 0.3; done
kube-controller-manager --kubeconfig=admin.json --secure-port=0 --leader-elect=false \
  --controllers=garbagecollector,job,deployment,replicaset,resourcequota,serviceaccount,namespace,persistentvolume-binder,root-ca-cert-publisher \
  --pvclaimbinder-sync-period=1s --flex-volume-plugin-dir=/run/flex \
  --root-ca-file=certs/apiserver.crt >controllers.log 2>&1 &

if [ "$2" = node ]; then
  kube-scheduler --kubeconfig=admin.json --secure-port=0 --leader-elect=false >scheduler.log 2>&1 &
  containerd --config containerd.toml >containerd.log 2>&1 &
  until ctr version >/dev/null 2>&1; do sleep 0.1; done
  until [ -e images.tar ]; do sleep 0.1; done
  ctr -n k8s.io images import images.tar
  rm images.tar
  kubelet --config kubelet.json --kubeconfig admin.json --node-ip 10.77.0.1 >kubelet.log 2>&1 &
fi
touch started
wait
