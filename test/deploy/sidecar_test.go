package deploy_test

import (
	"os"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/mudler/edgevpn/internal/lab"
)

// This needs no container engine. dist_test.go runs the image itself.
func TestSidecarWithAReadOnlyRootAndOneCapability(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	lan := l.LAN()
	peer := l.Host("peer", lan).Start("--address", "10.1.0.2/24")
	pod := l.Host("pod", lan)
	sidecar := pod.Daemon("--health-listen", ":8081", "--address", "10.1.0.2/24")
	sidecar.Wrapper = []string{
		"unshare", "--mount", "sh", "-ec", `
			mkdir -p state; mount --bind state state; mount --bind /proc/sys /proc/sys
			for dir in / /proc/sys /sys /run /var/lib /dev/shm; do mount -o remount,bind,ro $dir; done
			exec "$@"`, "sh",
		"setpriv", "--no-new-privs", "--inh-caps=-all", "--bounding-set=-all,+net_admin",
	}
	probe := func(path string) string { // as the kubelet does: from outside, with no token
		return peer.Host.Try("curl", "-s", "-w", "%{http_code}", "http://"+pod.IPv4().String()+":8081"+path).Stdout
	}
	waitProbe := func(path, code string) {
		t.Helper()
		l.Wait(path+" to answer "+code, lab.Patience, func() bool { return strings.HasSuffix(probe(path), code) })
	}

	// With another's address the node lives, but is not ready. It claims that before it meets anybody.
	l.WaitSettled(lab.Patience, peer, l.Host("witness", lan).Start())
	heal := lan.Partition(pod)
	sidecar.Args = append(sidecar.Args, peer.Bootstrap())
	sidecar.Start().IPv4()
	heal()
	waitProbe("/readyz", "503")
	waitProbe("/healthz", "200")
	waitProbe("/api/status", "404")
	if sidecar.Try("health").OK() || !sidecar.Try("health", "--live").OK() {
		t.Error("edgevpn health disagrees with the probes")
	}

	sidecar.Args = sidecar.Args[:2]
	sidecar.Restart()
	waitProbe("/readyz", "200")
	pod.WaitPing(peer.IPv4(), lab.Patience)
	pod.Copy(peer.Host, peer.IPv4(), 1<<20)
	peer.Host.Copy(pod, sidecar.IPv6(), 1<<20)
	if status := sidecar.Status(); len(status.Warnings) > 0 || strings.Contains(sidecar.Log(), "ERROR") {
		t.Errorf("the sidecar complains: %v", status.Warnings)
	}
}

// The other containers run on while the sidecar restarts.
func TestASidecarThatKeepsItsBlockLeaksNothing(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	web := l.Host("web", l.Internet())
	exit := l.Host("exit", l.Internet()).Start("--advertise-exit")
	pod := l.Host("pod", l.Internet())
	sidecar := pod.Start(exit.Bootstrap(), "--keep-block", "--exit-node", "exit")
	leaks := web.Count("input", "ip saddr "+pod.IPv4().String())
	pings := pod.StartPing(web.IPv4(), 5*time.Millisecond)
	pings.WaitReplies(1, lab.Patience)

	sidecar.Stop()
	if pod.Ping(web.IPv4()) {
		t.Error("the internet answers while the sidecar is stopped")
	}
	sidecar.Start()
	pings.WaitReplies(5, lab.Patience)
	if n := leaks(); n > 0 {
		t.Errorf("%d packets have left beside the exit", n)
	}

	sidecar.Args = sidecar.Args[:2]
	sidecar.Restart()
	l.Wait("packets to leave directly with no exit", lab.Patience, func() bool { return leaks() > 0 })
}

// Docker ends a network with the container that owns it, and never gives the others the new one. make test-vm runs the file.
func TestInComposeNeitherTheSidecarNorTheServerOwnsTheNetwork(t *testing.T) {
	text, err := os.ReadFile("../../deploy/compose.yaml")
	if err != nil {
		t.Fatal(err)
	}
	var file struct {
		Services map[string]struct {
			NetworkMode string `yaml:"network_mode"`
			Environment map[string]string
		}
	}
	if err := yaml.Unmarshal(text, &file); err != nil {
		t.Fatal(err)
	}
	sidecar, web := file.Services["edgevpn"], file.Services["web"]
	owner, shared := strings.CutPrefix(sidecar.NetworkMode, "service:")
	if _, exists := file.Services[owner]; !shared || !exists || web.NetworkMode != sidecar.NetworkMode {
		t.Errorf("the sidecar is on the network %q and web on %q, want both on a third service's", sidecar.NetworkMode, web.NetworkMode)
	}
	if sidecar.Environment["EDGEVPNKEEPBLOCK"] != "true" {
		t.Error("web's traffic leaves directly while the sidecar restarts")
	}
}
