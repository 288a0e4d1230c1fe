package legacy

import (
	"cmp"
	"context"
	"crypto/md5"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
	"github.com/mudler/edgevpn/internal/vectors"
)

// values holds something valid for each flag of 0.35 that does not take the number 30.
func values(t *testing.T, h *lab.Host) map[string]string {
	t.Helper()
	v := map[string]string{
		"address": "10.1.0.7/24", "interface": "old0", "router": "10.1.0.9", "api-listen": "127.0.0.1:8081", "listen": "127.0.0.1:8053",
		"dns": "127.0.0.1:8053", "dns-forward-server": "127.0.0.1:9,127.0.0.2:9", "name": "thing", "path": h.WriteFile("thing", "content"),
		"lease-dir": h.Dir, "privkey-cache-dir": h.Dir, "ledger-state": h.Dir, "config": h.WriteFile("network.yaml", string(vectors.Read(t, "network.yaml"))),
		"token": vectors.Network(t).Base64(), "log-level": "info", "libp2p-log-level": "dpanic", "mtu": "1200", "ownership": "LOG-ONLY",
		"listen-maddrs": "/ip4/0.0.0.0/tcp/4001,/ip4/0.0.0.0/udp/4001/quic-v1", "dht-announce-maddrs": "/ip4/192.0.2.1/tcp/4001",
		"discovery-bootstrap-peers": unreachablePeer, "autorelay-static-peer": unreachablePeer, "whitelist": "/ip4/127.0.0.1",
		"static-peertable": "10.1.0.9:" + filepath.Base(unreachablePeer), "blacklist": "192.0.2.0/24," + filepath.Base(unreachablePeer),
		"limit-file": "limits.json", "limit-scope": "system", "max-connections": "-1", "peergate-auth": "",
	}
	for name := range strings.FieldsSeq(`api debug dhcp dns-forwarder egress transient-conn bootstrap-iface dht mdns privkey-cache holepunch
		natservice nat-ratelimit autorelay autorelay-static-only low-profile relay-service relay-service-network-only limit-enable
		peerguard peergate peergate-relaxed peergate-autoclean enable-healthchecks b`) {
		v[name] = "true"
	}
	for name := range strings.FieldsSeq(`timeout autorelay-discovery-interval relay-service-acl-refresh relay-service-max-duration relay-service-reservation-ttl`) {
		v[name] = "30s"
	}
	v["g"], v["natmap"] = "false", "false"
	return v
}

func give(d *lab.Daemon, flags []vectors.Flag, values map[string]string, asVariables bool) {
	for _, f := range flags {
		value, listed := values[f.Name]
		if !listed {
			value = "30"
		}
		if asVariables && f.Variable != "" {
			d.Env = append(d.Env, f.Variable+"="+value)
		} else {
			d.Args = append(d.Args, "-"+f.Name+"="+value)
		}
	}
}

// Each command runs with all that it took under 0.35 at once: as flags, and then as variables.
func TestEveryCommandRunsWithEveryFlagAndVariable(t *testing.T) {
	t.Parallel()
	for _, command := range vectors.Commands(t) {
		if strings.HasPrefix(command.Names[0], "peergater") {
			continue
		}
		t.Run(command.Names[0], func(t *testing.T) {
			t.Parallel()
			l := lab.New(t, lab.Large)
			for i, asVariables := range []bool{false, true} {
				h := l.Host(fmt.Sprint("host", i), l.LAN())
				given := values(t, h)
				if strings.HasPrefix(command.Names[0], "service") {
					given["address"] = "127.0.0.1:2222"
				}
				d := h.Daemon(strings.Fields(command.Names[i%len(command.Names)])...)
				d.Token = ""
				give(d, command.Flags, given, asVariables)
				d.Start().WaitLog("have no effect", lab.Patience)
				if log := d.Log(); strings.Count(log, "--limit-config-fd") != 1 || strings.Contains(log, "--timeout") {
					t.Errorf("the log should name once the flags that do nothing:\n%s", log)
				}
				d.Kill()
			}
		})
	}
}

func TestEveryRouteAnswers(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Large)
	l.Require("curl")
	d := l.Host("host", l.LAN()).Start("--api", "--debug", "--peerguard")
	fill := strings.NewReplacer("BUCKET", "notes", "KEY", "key", "VALUE", "a/b", "ID", d.ID(), "NAME", "edgevpn/0.1", "/assets/*", "/assets/logo.svg", "*", "")
	for _, route := range vectors.Routes(t) {
		method, path, _ := strings.Cut(fill.Replace(route), " ")
		want := cmp.Or(map[string]string{"/": "301"}[path], "200")
		args := []string{"--silent", "--output", "/dev/null", "--write-out", "%{http_code}", "-X", method, "http://127.0.0.1:8080" + path}
		if method == "POST" {
			args = append(args, "-H", "Content-Type: application/json", "-d", `{"Regex":"foo.bar","Records":{"A":"2.2.2.2","AAAA":"fd00::2"}}`)
		}
		if got := d.Host.Run("curl", args...); got != want {
			t.Errorf("%s: got %s, want %s", route, got, want)
		}
	}
}

func TestWhatThePredecessorLeftIsPickedUp(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Large)
	h, network := l.Host("host", l.LAN()), vectors.Network(t)
	lease := fmt.Sprintf("leases/%x", md5.Sum([]byte(network.OTP.Crypto.Key+"-ek")))
	files := map[string]string{
		"privkey": string(vectors.KeyFile(t)), lease: "10.1.0.42", "network.yaml": string(vectors.Read(t, "network.yaml")),
		"ledger/index": "9", "ledger/9": vectors.Signed(t).Block,
	}
	home := filepath.Join(h.Dir, ".edgevpn")
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if err := os.MkdirAll(filepath.Dir(filepath.Join(home, name)), 0o700); err != nil {
			t.Fatal(err)
		}
		h.WriteFile(".edgevpn/"+name, files[name])
	}
	d := h.Daemon("--dhcp", "--privkey-cache", "--config", home+"/network.yaml", "--ledger-state", home+"/ledger")
	d.Token, d.Env = "", []string{"HOME=" + h.Dir}
	d.Start()
	wantWords(t, vectors.API(t)["GET /api/summary"], d.ID())
	wantWords(t, d.IPv4().String(), "10.1.0.42")
	wantWords(t, d.CLI("ledger", "get", "notes", "kept"), "hello")
}

func TestTheDefaultAddressFollowsACachedKey(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"off", "enforce"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			l := lab.New(t)
			lan := l.LAN()
			first, second := newMachine(t, l, lan, 1), newMachine(t, l, lan, 2)
			first.cacheKey()
			waitMesh(first.runOld(mode), second.runOld(mode))
			first.stop()
			first.Start("--ownership=observe", "--privkey-cache", "--privkey-cache-dir", first.Dir)
			waitMesh(first, second)
		})
	}
}

// An old client cannot name the service that it wants, so two offers need two identities.
func TestSecondOfferGetsANodeOfItsOwn(t *testing.T) {
	_, _, upgraded := mixedPair(t)
	var owners []string
	for _, name := range []string{"one", "two"} {
		upgraded.Daemon("service-add", name, "127.0.0.1:9").Launch().WaitLog("offered to the network", lab.Patience)
	}
	upgraded.running.WaitFor("two owners", lab.Patience, func(s lab.Status) bool {
		text, _ := upgraded.running.Request("GET", "/api/services", "")
		owners = slices.Compact(peerIDs.FindAllString(text, -1))
		return len(owners) == 2 && s.Warning("legacy-ambiguous") == ""
	})
}

func TestOldNamesResolveOnceAllowed(t *testing.T) {
	t.Parallel()
	for mode, pattern := range map[string]string{"off": `^foo\.bar\.$`, "enforce": "foo.bar"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			l := lab.New(t)
			lan := l.LAN()
			old := newMachine(t, l, lan, 1).runOld(mode, "-publish", pattern)
			upgraded := newMachine(t, l, lan, 2).runNew("observe", "--dns", "127.0.0.1:53")
			wantWords(t, upgraded.running.WaitWarning("legacy-dns", lab.Patience), "--dns-allow foo.bar")
			upgraded.runNew("observe", "--dns", "127.0.0.1:53", "--dns-allow", "foo.bar")
			resolver := net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
				return upgraded.DialContext(ctx, network, "127.0.0.1:53")
			}}
			l.Wait("the name", lab.Patience, func() bool {
				found, _ := resolver.LookupNetIP(t.Context(), "ip4", "foo.bar.")
				return len(found) == 1 && found[0].Unmap() == old.address
			})
		})
	}
}
