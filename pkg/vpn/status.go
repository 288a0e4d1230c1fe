package vpn

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/health"
	"github.com/mudler/edgevpn/pkg/vpn/path"
)

// Path is the sort of path that packets take to a peer.
type Path = path.Kind

// The sorts of path, from none to the worst.
const (
	PathIdle   = path.Idle
	PathDirect = path.Direct
	PathRelay  = path.Relay
	PathStream = path.Stream
)

// warnAfter is how long a peer must lack a path, or UDP, before status says so.
const warnAfter = 10 * time.Second

// PeerStatus describes the tunnel to one member.
type PeerStatus struct {
	ID       peer.ID
	Path     Path
	Endpoint netip.AddrPort // if the path is direct
	Via      peer.ID        // if it is through a relay
	Latency  time.Duration
	// MTU is the largest packet that the path takes in one datagram.
	MTU int
	// RxBytes and TxBytes count IP packets, over all sessions.
	RxBytes, TxBytes uint64
}

// report is what a controller tells the rest of the node. It outlasts the session.
type report struct {
	way     path.Way // the zero Way while there is no path
	since   time.Time
	latency time.Duration
	mtu     int
	inUse   time.Time // by this host's packets

	// The peer as a relay: its least direct round trip of late, and when it
	// last had no direct path.
	distance time.Duration
	unfitAt  time.Time
}

func (c *controller) updateReport() {
	way, _ := c.finder.Current()
	out := c.remote.outlet.Load()
	if out == nil || c.finder.Down() {
		way = path.Way{}
	}
	c.remote.mu.Lock()
	defer c.remote.mu.Unlock()
	r := &c.remote.report
	if way.Kind != r.way.Kind || r.since.Before(c.began) {
		r.since = c.now
	}
	r.way, r.inUse, r.latency, r.mtu = way.Shown(), c.lastOwnPacket, 0, 0
	c.notePathless(*r)
	if way.Kind != path.Idle {
		r.latency, r.mtu = c.finder.Latency(), min(out.room, c.v.config.InterfaceMTU)
	}
	if way.Kind == path.Direct {
		r.distance, r.unfitAt = c.finder.Distance(), time.Time{}
	} else if c.now.Sub(r.since) >= relayPatience {
		r.unfitAt = c.now
	}
}

func (r *remote) lastReport() report {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.report
}

// Peers describes the tunnel to each member that is live or has a session.
func (v *VPN) Peers() []PeerStatus {
	var peers []PeerStatus
	for _, r := range v.remotes.all() {
		report := r.lastReport()
		if v.other.Carries(r.id) {
			report.way, report.mtu = path.Way{Kind: PathStream}, v.other.MTU()
		}
		peers = append(peers, PeerStatus{
			ID: r.id, Path: report.way.Kind, Endpoint: report.way.Endpoint, Via: report.way.Via,
			Latency: report.latency, MTU: report.mtu, RxBytes: r.rx.Load(), TxBytes: r.tx.Load(),
		})
	}
	slices.SortFunc(peers, func(a, b PeerStatus) int { return cmp.Compare(a.ID, b.ID) })
	return peers
}

const exposed = "the host's other networks can reach its overlay addresses and pose as members, unless it runs with --userspace"

// Warnings returns the tunnel's lasting faults.
func (v *VPN) Warnings() []health.Warning {
	var warnings []health.Warning
	if v.lost.Load() {
		warnings = append(warnings, health.Warning{
			Code:    "interface-lost",
			Message: fmt.Sprintf("interface %s was removed, so no packet passes: restart edgevpn", v.config.InterfaceName),
		})
	}
	if at := v.refusedAt.Load(); at != nil && time.Since(*at) < quietFor {
		warnings = append(warnings, health.Warning{
			Code: "session-limit",
			Message: fmt.Sprintf("peers hold the %d tunnels that a node allows them, and more are refused: "+
				"if the network has fewer members, one is making up identities, so use --allow-peers or a managed network", v.config.maxSessions),
		})
	}
	if link := v.link(); link != nil {
		if err := link.Fault(); err != nil {
			warnings = append(warnings, health.Warning{Code: "interface-lost", Message: fmt.Sprintf("interface %s is not repaired yet: %v", v.config.InterfaceName, err)})
		}
		if err := link.Exposed(); err != nil {
			warnings = append(warnings, health.Warning{Code: "overlay-exposed", Message: exposed + ": " + err.Error()})
		}
	}
	stuck := map[Path][]string{}
	for _, r := range v.remotes.all() {
		if report := r.lastReport(); !v.other.Carries(r.id) && time.Since(report.inUse) < neededFor && report.inUse.Sub(report.since) >= warnAfter {
			stuck[report.way.Kind] = append(stuck[report.way.Kind], r.id.String())
		}
	}
	if ids := stuck[PathIdle]; ids != nil {
		warnings = append(warnings, health.Warning{
			Code:    "peer-unreachable",
			Message: "packets for " + someOf(ids) + " find no path: check that edgevpn runs there, and run `edgevpn netcheck` at both ends",
		})
	}
	if ids := stuck[PathStream]; ids != nil {
		warnings = append(warnings, health.Warning{
			Code: "slow-path",
			Message: fmt.Sprintf("packets for %s go over a stream, which is slow: allow UDP port %d here and the peer's port there, or add a member with a public address as a relay",
				someOf(ids), v.socket.Port()),
		})
	}
	return warnings
}

func someOf(ids []string) string {
	const shown = 3
	slices.Sort(ids)
	if len(ids) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(ids[:shown], ", "), len(ids)-shown)
	}
	return strings.Join(ids, ", ")
}
