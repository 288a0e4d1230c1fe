//go:build dist

package deploy_test

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
)

// inProject returns the absolute path of the one file that fits a pattern.
func inProject(t *testing.T, pattern string) string {
	t.Helper()
	root, _ := filepath.Abs("../..")
	found, _ := filepath.Glob(filepath.Join(root, pattern))
	if len(found) != 1 {
		t.Fatalf("want one %s, found %q: run make test-dist", pattern, found)
	}
	return found[0]
}

func TestDistPackages(t *testing.T) {
	l := lab.New(t, lab.Large)
	l.Require("dpkg", "rpm")
	lan := l.LAN()
	peer := l.Host("peer", lan).Start("--address", "10.1.0.2/24")
	host := l.Host("server", lan)
	host.Run("sh", "-ec", `cd "$0"; sha256sum --check --quiet SHA256SUMS`, inProject(t, "dist"))
	if files := host.Run("rpm", "-qlp", inProject(t, "dist/*.x86_64.rpm")); !strings.Contains(files, "/usr/lib/systemd/system/edgevpn@.service") {
		t.Errorf("the .rpm holds:\n%s", files)
	}

	m := boot(t, l, host)
	host.Run("cp", inProject(t, "dist/*_"+runtime.GOARCH+".deb"), "machine/root/edgevpn.deb")
	m.run("mkdir -p /var/lib/dpkg; dpkg --install edgevpn.deb")
	commit := host.Run("git", "-c", "safe.directory=*", "-C", inProject(t, "."), "rev-parse", "HEAD")
	m.want("edgevpn --version", 0, commit[:12])
	m.want(`zcat /usr/share/man/man1/edgevpn.1.gz | grep -F 'token\-file'`, 0, "FILE")
	m.want(`bash -c '. /usr/share/bash-completion/completions/edgevpn; COMP_WORDS=(edgevpn ledger ver) COMP_CWORD=2; _edgevpn; echo $COMPREPLY'`, 0, "verify")

	address := netip.MustParseAddr("10.1.0.1")
	m.run("edgevpn install --token-file token --address 10.1.0.1/24")
	m.want("systemctl show -P FragmentPath edgevpn; ls /usr/local/bin", 2, "lib/systemd/system/edgevpn.service")
	peer.Host.WaitPing(address, lab.Patience)
	peer.Host.Copy(host, address, 1<<20)

	pid := m.run("systemctl show -P MainPID edgevpn")
	m.run("dpkg --install edgevpn.deb")
	l.Wait("the upgrade to restart the service", lab.Patience, func() bool {
		return m.try("edgevpn health; test $(systemctl show -P MainPID edgevpn) != " + pid).OK()
	})
	m.run("dpkg --remove edgevpn")
	m.want("ip link | grep -c vpn", 1, "0")
	m.want("ls /etc/systemd/system/*/edgevpn* 2>/dev/null | wc -l; ls /etc/edgevpn", 0, "0\nedgevpn.env\nedgevpn.token")
}

func TestDistBuildFromAClone(t *testing.T) {
	l := lab.New(t, lab.Large)
	lan := l.LAN()
	peer, host := l.Host("peer", lan).Start(), l.Host("a", lan)
	host.Run("git", "-c", "safe.directory=*", "clone", "--quiet", "file://"+inProject(t, "."), "clone")
	build := host.Command("make", "-C", "clone", "build")
	build.Env = os.Environ() // for Go's caches
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("make build: %v\n%s", err, out)
	}
	host.Run("sh", "-ec", "mv clone/bin/edgevpn .; rm -r clone")
	a := host.Daemon()
	a.Binary = filepath.Join(host.Dir, "edgevpn")
	a.Start()
	host.WaitPing(peer.IPv4(), lab.Patience)
	host.Copy(peer.Host, peer.IPv4(), 1<<20)
}

// The lab has no registry to take the Go image from, so the archive's binary
// stands in for the Dockerfile's first stage. The last stage is the real one.
func TestDistImage(t *testing.T) {
	l := lab.New(t, lab.Large)
	l.Require("buildah", "crun")
	lan := l.LAN()
	peer, pod := l.Host("peer", lan).Start(), l.Host("pod", lan)
	described := pod.Run("sh", "-ec", `
		mkdir -p stage/image/usr/bin stage/image/var/lib/edgevpn context state
		tar -xzf "$0" -C stage/image/usr/bin --strip-components 1 edgevpn/edgevpn
		buildah() { command buildah --root "$PWD/images" --runroot "$PWD/running" --storage-driver vfs "$@"; }
		buildah build --quiet --format docker --build-context build=stage --file "$1" --tag edgevpn --output rootfs context >&2
		buildah inspect --type image edgevpn`, inProject(t, "dist/*_linux_"+runtime.GOARCH+".tar.gz"), inProject(t, "Dockerfile"))
	var image struct {
		Docker struct {
			Config struct {
				Entrypoint, Env []string
				Healthcheck     struct{ Test []string }
			}
		}
	}
	if err := json.Unmarshal([]byte(described), &image); err != nil {
		t.Fatal(err)
	}
	config := image.Docker.Config
	args, _ := json.Marshal(config.Entrypoint)
	env, _ := json.Marshal(append(config.Env, "EDGEVPNTOKEN="+l.Token(), "EDGEVPNDHT=false", "ADDRESS=10.1.0.250/24"))
	pod.WriteFile("config.json", fmt.Sprintf(`{
		"ociVersion": "1.0.0", "root": {"path": "rootfs", "readonly": true},
		"process": {"cwd": "/", "args": %s, "env": %s, "user": {"uid": 0, "gid": 0}, "noNewPrivileges": true,
			"capabilities": {"bounding": ["CAP_NET_ADMIN"], "effective": ["CAP_NET_ADMIN"], "permitted": ["CAP_NET_ADMIN"]}},
		"mounts": [
			{"destination": "/proc", "type": "proc", "source": "proc"},
			{"destination": "/dev", "type": "tmpfs", "source": "tmpfs"},
			{"destination": "/dev/net/tun", "type": "bind", "source": "/dev/net/tun", "options": ["bind"]},
			{"destination": "/var/lib/edgevpn", "type": "bind", "source": %q, "options": ["bind"]}],
		"linux": {"namespaces": [{"type": "mount"}, {"type": "pid"}, {"type": "ipc"}], "readonlyPaths": ["/proc/sys"]}}`,
		args, env, filepath.Join(pod.Dir, "state")))

	pod.Run("mount", "-t", "cgroup2", "none", "/sys/fs/cgroup") // crun looks at it, even with its manager off
	container := pod.Spawn("crun", "--cgroup-manager=disabled", "run", "sidecar")
	check := append([]string{"--cgroup-manager=disabled", "exec", "sidecar"}, config.Healthcheck.Test[1:]...)
	l.Wait("the image's health check to pass", lab.Patience, func() bool { return pod.Try("crun", check...).OK() })
	pod.WaitPing(peer.IPv4(), lab.Patience) // another process in the container's network
	peer.Host.Copy(pod, netip.MustParseAddr("10.1.0.250"), 1<<20)
	container.Stop()
	if log := container.Log(); strings.Contains(log, "ERROR") || strings.Contains(log, "WARN") {
		t.Errorf("the container complains:\n%s", log)
	}
}
