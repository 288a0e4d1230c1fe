package legacy

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
)

// mixedPair returns two machines that reach each other.
func mixedPair(t *testing.T, args ...string) (l *lab.Lab, old, upgraded *machine) {
	t.Parallel()
	l = lab.New(t)
	lan := l.LAN()
	old, upgraded = newMachine(t, l, lan, 1).runOld("enforce"), newMachine(t, l, lan, 2).runNew("enforce", args...)
	waitMesh(old, upgraded)
	return l, old, upgraded
}

func TestPacketsFitTheOldMTU(t *testing.T) {
	l, old, upgraded := mixedPair(t)
	l.Require("ping")
	oversized := old.Count("prerouting", "ip saddr "+upgraded.address.String()+" meta length > 1200")
	upgraded.Copy(old.Host, old.address, 256<<10)
	old.Copy(upgraded.Host, upgraded.address, 256<<10)
	upgraded.Run("ping", "-c1", "-w10", "-Mdont", "-s3000", old.address.String())
	wantWords(t, upgraded.Try("ping", "-c1", "-w10", "-Mdo", "-s1300", old.address.String()).String(), "1200")
	if count := oversized(); count > 0 {
		t.Errorf("%d packets were larger than the peer's MTU", count)
	}
	if path := upgraded.running.Status().Peer(old.id()).Path; path != "stream" {
		t.Errorf("the path is %q", path)
	}
}

func TestOldPeerCannotUseAnothersAddress(t *testing.T) {
	l, old, upgraded := mixedPair(t)
	l.Require("ping")
	forged := netip.MustParseAddr("10.1.0.77").String()
	arrived := upgraded.Count("prerouting", "ip saddr "+forged)
	old.Run("ip", "address", "add", forged+"/32", "dev", "edgevpn0")
	old.Spawn("ping", "-i0.1", "-I", forged, upgraded.address.String())
	upgraded.running.WaitFor("a drop", lab.Patience, func(s lab.Status) bool { return s.Counters["tunnel_drop_source"] > 2 })
	if count := arrived(); count > 0 {
		t.Errorf("%d forged packets reached the host", count)
	}
}

// publicServer is a DHT server and a relay that belongs to another network.
func publicServer(t *testing.T, l *lab.Lab) *machine {
	server := newMachine(t, l, l.Internet(), 9)
	server.running = server.Daemon("-dht", "-address", server.address.String())
	server.running.Binary, server.running.Token = "edgevpn035", l.NewToken()
	server.running.Launch().WaitLog("running at", lab.Patience)
	return server
}

// 0.35 sends nothing through such a relay, so a ping shows that a hole was punched.
func TestBothBehindNATs(t *testing.T) {
	t.Parallel()
	for name, late := range map[string]string{"0.35 as it comes": "-punch-late=false", "0.35 is called before it can punch": "-punch-late"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := lab.New(t)
			server := publicServer(t, l)
			old := newMachine(t, l, l.NAT(l.Internet(), lab.Ordinary).LAN, 1).runOld("enforce", "-dht", "-natted", late, "-bootstrap", server.multiaddr())
			upgraded := newMachine(t, l, l.NAT(l.Internet(), lab.Ordinary).LAN, 2).runNew("enforce", "--discovery-bootstrap-peers", server.multiaddr())
			waitMesh(old, upgraded)
		})
	}
}

func TestMeetingInTheDHT(t *testing.T) {
	t.Parallel()
	for name, oldFirst := range map[string]bool{"0.35 first": true, "0.35 last": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := lab.New(t)
			server := publicServer(t, l)
			old, upgraded := newMachine(t, l, l.Internet(), 1), newMachine(t, l, l.Internet(), 2)
			if oldFirst {
				old.runOld("enforce", "-dht", "-bootstrap", server.multiaddr())
			}
			upgraded.runNew("enforce", "--mdns=false", "--discovery-bootstrap-peers", server.multiaddr())
			if !oldFirst {
				old.runOld("enforce", "-dht", "-bootstrap", server.multiaddr())
			}
			waitMesh(old, upgraded)
		})
	}
}

// The upgraded machine is the only one that the two old ones, and a new one behind a NAT, are told of.
func TestUpgradedBootstrapPeer(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	hub := newMachine(t, l, l.Internet(), 1)
	hub.running = hub.Daemon("--address", hub.address.String(), "--mdns=false", "--dht=true", "--discovery-bootstrap-peers", unreachablePeer).Start()
	a := newMachine(t, l, l.Internet(), 2).runOld("enforce", "-dht", "-bootstrap", hub.running.Listen()[0])
	b := newMachine(t, l, l.Internet(), 3).runOld("enforce", "-dht", "-bootstrap", hub.running.Listen()[0])
	home := newMachine(t, l, l.NAT(l.Internet(), lab.Ordinary).LAN, 4).runNew("enforce", hub.running.Bootstrap())
	waitMesh(hub, a, b, home)
}

// unreachablePeer takes the place of the public bootstrap peers.
const unreachablePeer = "/ip4/127.0.0.1/tcp/9/p2p/12D3KooWDpJ7As7BWAwRMfu1VU2WCqNjvq387JEYKDBj4kx6nXTN"

func TestOldPacketsMeetTheFilter(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	lan := l.LAN()
	old, upgraded := newMachine(t, l, lan, 1).runOld("enforce"), newMachine(t, l, lan, 2).runNew("enforce", "--allow-inbound", "22/tcp")
	upgraded.WaitPing(old.address, lab.Patience) // answers come in
	upgraded.Listen("tcp", ":22")
	old.Dial("tcp", upgraded.address.String()+":22")
	pinger := old.StartPing(upgraded.address, pingInterval)
	upgraded.running.WaitFor("drops", lab.Patience, func(s lab.Status) bool { return s.Counters["tunnel_drop_filtered"] > 2 })
	if stats := pinger.Stop(); stats.Received > 0 {
		t.Errorf("pings passed the filter: %+v", stats)
	}
}

func TestTheFlagTurnsTheOldWireOff(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	lan := l.LAN()
	old, upgraded := newMachine(t, l, lan, 1).runOld("enforce"), newMachine(t, l, lan, 2).runNew("enforce")
	native := newMachine(t, l, lan, 3).runNew("enforce", "--compat-035=false")
	waitMesh(old, upgraded)
	waitMesh(upgraded, native)
	heard := upgraded.running.Status().Counters["legacy_blocks_heard"]
	upgraded.running.WaitFor("more blocks", lab.Patience, func(s lab.Status) bool { return s.Counters["legacy_blocks_heard"] > heard+1 })
	if old.Ping(native.address) || native.Ping(old.address) {
		t.Error("packets pass")
	}
	if status := native.running.Status(); strings.Contains(status.JSON, `"legacy_`) {
		t.Errorf("the wire is at work: %s", status.JSON)
	}

	native.runNew("enforce")
	waitMesh(old, native)
}
