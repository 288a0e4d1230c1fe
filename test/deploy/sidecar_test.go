package deploy_test

import (
	"strings"
	"testing"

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
