//go:build vm

package vm_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
)

// The guest is the cluster's one node. The control plane runs on a host beside it, with no emulation.
func TestKubernetes(t *testing.T) {
	if _, err := os.Stat(filepath.Join(*kubernetes, "kubelet")); err != nil {
		t.Skipf("no kubelet: %v", err)
	}
	w := newWorld(t)
	w.addImages()
	w.build(`cp "$1/kubelet" files`, *kubernetes)
	control := w.lab.Host("control", w.home)
	control.Env = append(control.Env, "PATH="+*kubernetes+":"+os.Getenv("PATH"), "KUBECONFIG=kubeconfig")
	kubeconfig := w.startControlPlane(control)
	w.builder.WriteFile("files/kubeconfig", kubeconfig)
	w.boot(networkd)
	w.startNode()

	w.step("apply")
	control.Run("kubectl", "create", "-f", control.WriteFile("volume.yaml", `{apiVersion: v1, kind: PersistentVolume, metadata: {name: state},
  spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], hostPath: {path: /srv/state, type: DirectoryOrCreate}}}`))
	control.WriteFile("token", w.lab.Token()+"\n")
	control.Run("kubectl", "create", "secret", "generic", "edgevpn", "--from-file=token")
	manifest := control.Run("kubectl", "patch", "--local", "-o", "yaml", "-f", inProject(t, "deploy/kubernetes.yaml"), "-p",
		fmt.Sprintf("spec: {template: {spec: {initContainers: [{name: edgevpn, env: [{name: EDGEVPNBOOTSTRAPPEERS, value: %q}]}]}}}", w.bootstrap()))
	control.Run("kubectl", "apply", "--validate=strict", "--warnings-as-errors", "-f", control.WriteFile("manifest.yaml", manifest))
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(control.Try("kubectl", "describe", "pod,pvc"), w.try("tail -n 30 /var/log/pods/*/*/*.log"))
		}
	})
	wantPod := func(fields, want string) {
		t.Helper()
		eventually(t, "the pod's "+fields, want, func() lab.Result { return control.Try("kubectl", "get", "pod", "web-0", "-o", "jsonpath="+fields) })
	}
	const ready = `{.status.conditions[?(@.type=="Ready")].status}, with {.status.containerStatuses[0].restartCount} restarts of web`
	wantPod("{.spec.nodeName}", "guest")
	wantPod("{.status.podIP}", "10.244.")
	wantPod(ready, "True, with 0 restarts")
	w.step("the pod is ready")
	first := w.wantWeb("web-0")
	w.wait(`nsenter --all --target $(pgrep -ox edgevpn) edgevpn status --json | tr -d ' \n'`, `"warnings":[]`)
	wantSame := func() {
		t.Helper()
		if now := w.wantWeb("web-0"); now != first {
			t.Fatalf("the pod was %s, and is now %s", first, now)
		}
	}

	w.step("hang the sidecar")
	w.run("kill -STOP $(pgrep -ox edgevpn)")
	wantPod(ready, "False")
	wantPod(ready, "True, with 0 restarts")
	wantSame()

	w.step("replace the pod")
	control.Run("kubectl", "label", "pod", "web-0", "old=yes")
	control.Run("kubectl", "delete", "pod", "web-0", "--wait=false")
	wantPod("[{.metadata.labels.old}]", "[]")
	wantPod(ready, "True, with 0 restarts")
	wantSame()
	w.step("done")
}

// startControlPlane returns the kubeconfig, which is also in the host's directory.
func (w *world) startControlPlane(host *lab.Host) string {
	w.t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		w.t.Fatal(err)
	}
	der, err := x509.MarshalECPrivateKey(key)
	if err != nil {
		w.t.Fatal(err)
	}
	host.WriteFile("accounts.key", string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der})))
	secret := rand.Text()
	host.WriteFile("users.csv", secret+",admin,admin,system:masters\n")
	kubeconfig := fmt.Sprintf(`{apiVersion: v1, kind: Config, current-context: lab,
  clusters: [{name: lab, cluster: {server: "https://%v:6443", insecure-skip-tls-verify: true}}],
  users: [{name: admin, user: {token: %q}}], contexts: [{name: lab, context: {cluster: lab, user: admin}}]}`, host.IPv4(), secret)
	host.WriteFile("kubeconfig", kubeconfig)

	host.Spawn("etcd", "--data-dir=etcd", "--log-level=error", "--logger=zap")
	host.Spawn("kube-apiserver", "--etcd-servers=http://127.0.0.1:2379", "--cert-dir=certificates", "--advertise-address="+host.IPv4().String(),
		"--feature-gates=SizeBasedListCostEstimate=false", // which needs a newer etcd
		"--token-auth-file=users.csv", "--service-cluster-ip-range=10.96.0.0/24", "--service-account-issuer=https://control.example",
		"--service-account-key-file=accounts.key", "--service-account-signing-key-file=accounts.key")
	eventually(w.t, "the API server", "ok", func() lab.Result { return host.Try("kubectl", "get", "--raw", "/readyz") })
	common := []string{"--kubeconfig=kubeconfig", "--leader-elect=false", "--secure-port=0"}
	host.Spawn("kube-scheduler", common...)
	host.Spawn("kube-controller-manager", append(common, "--root-ca-file=certificates/apiserver.crt", "--node-monitor-grace-period=5m",
		"--controllers=statefulset,serviceaccount,root-ca-cert-publisher,persistentvolume-binder,nodelifecycle")...)
	return kubeconfig
}

// startNode runs containerd with Debian's CNI plugins, and the kubelet.
func (w *world) startNode() {
	w.t.Helper()
	w.write("/etc/cni/net.d/10-lab.conflist", `{"cniVersion": "1.0.0", "name": "lab", "plugins": [
		{"type": "bridge", "isDefaultGateway": true, "ipMasq": true, "ipam": {"type": "host-local", "subnet": "10.244.0.0/24"}},
		{"type": "portmap", "capabilities": {"portMappings": true}}]}`)
	w.write("/etc/containerd/config.toml", `version = 2
		[plugins."io.containerd.grpc.v1.cri"]
		sandbox_image = "docker.io/library/busybox:stable"
		cni.bin_dir = "/usr/lib/cni"`)
	// With all its accounting, the kubelet would leave the pod none of the processor.
	w.write("/etc/kubelet.yaml", `{"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
		"resolvConf": "/run/systemd/resolve/resolv.conf", "enableServer": false,
		"cgroupsPerQOS": false, "enforceNodeAllocatable": [], "cpuCFSQuota": false, "localStorageCapacityIsolation": false,
		"makeIPTablesUtilChains": false, "nodeStatusUpdateFrequency": "30s", "cpuManagerReconcilePeriod": "1h",
		"authorization": {"mode": "AlwaysAllow"}, "authentication": {"webhook": {"enabled": false}}}`)
	w.run("systemctl start containerd")
	w.loadImages("ctr --namespace k8s.io images import")
	w.run(`systemd-run --unit kubelet /mnt/kubelet --housekeeping-interval 10m --config /etc/kubelet.yaml --kubeconfig /mnt/kubeconfig --node-ip ` + guestLease)
}
