//go:build vm

package vm_test

import (
	"fmt"
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
)

// inWeb runs a program of the web server's container, for far less than the engine's own exec costs.
const inWeb = "nsenter --all --target $(pgrep -o nginx) /bin/"

func TestCompose(t *testing.T) {
	w := newWorld(t)
	w.addImages()
	w.build(`cp "$1" files`, inProject(t, "deploy/compose.yaml"))
	w.builder.WriteFile("files/compose.override.yaml",
		fmt.Sprintf(`services: {edgevpn: {environment: {EDGEVPNBOOTSTRAPPEERS: %q, EDGEVPNEXITNODE: hub},
  healthcheck: {interval: 10m, timeout: 4m, start_period: 10m, start_interval: 15s}}}`, w.bootstrap()))
	w.boot(networkd)
	w.run("systemctl start docker")
	w.loadImages("docker load -i")

	const compose = "EDGEVPNTOKEN=$(cat token) docker compose "
	const up = compose + "up --detach --pull never --no-build"
	w.step("up")
	w.run(up)
	wantExit := func() {
		t.Helper()
		w.wait(inWeb+wget+url(w.web.IPv4()), from(w.hub.Host.IPv4()))
	}
	first := w.wantWeb("web")
	wantExit()
	leaks := w.router.Count("prerouting", "iifname eth0 tcp dport 80")
	const started = "docker inspect -f '{{.State.StartedAt}}' mnt-web-1"
	since := w.run(started)
	wantSame := func() {
		t.Helper()
		if now := w.wantWeb("web"); now != first {
			t.Fatalf("web was %s, and is now %s", first, now)
		}
		wantExit()
	}

	for _, restart := range []string{
		"docker restart mnt-edgevpn-1",
		"pid=$(docker inspect -f '{{.State.Pid}}' mnt-edgevpn-1); kill -KILL $pid",
		"docker stop mnt-edgevpn-1; if " + inWeb + wget + url(w.web.IPv4()) + "; then exit 1; fi; docker start mnt-edgevpn-1",
		up + " --no-deps --force-recreate edgevpn", // as for a new image
	} {
		w.step(restart)
		w.run(restart)
		wantSame()
	}
	if now := w.run(started); now != since {
		t.Errorf("web, which had run since %s, was restarted at %s", since, now)
	}
	if n := leaks(); n > 0 {
		t.Errorf("%d packets have left beside the exit", n)
	}
	// Docker 26 starts its containers in any order, and gives up on one whose network is not there yet.
	for _, restart := range []string{"docker restart mnt-web-1", compose + "restart network", "systemctl restart docker; " + up} {
		w.step(restart)
		w.run(restart)
		wantSame()
	}
	w.wait(`docker exec mnt-edgevpn-1 edgevpn status --json | tr -d ' \n'`, `"warnings":[]`)
	w.step("done")
}

// wantWeb waits until hub reaches the web server beside the member of that name, and the server's
// container reaches hub. It returns that member's ID and address.
func (w *world) wantWeb(name string) string {
	w.t.Helper()
	var member lab.Peer
	w.hub.WaitFor("the member "+name, patience, func(s lab.Status) bool {
		for _, peer := range s.Peers {
			if peer.Name == name && peer.Live && len(peer.Addresses) == 2 {
				member = peer
				return true
			}
		}
		return false
	})
	w.fetch(w.hub.Host, url(member.Addresses[0]), "Hello from a container.")
	w.wait(inWeb+wget+"http://hub.edgevpn.internal "+url(w.hub.IPv4()), from(member.Addresses[0]))
	return fmt.Sprint(member.ID, member.Addresses)
}
