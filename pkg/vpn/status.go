package vpn

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/internal/text"
	"github.com/mudler/edgevpn/pkg/health"
	"github.com/mudler/edgevpn/pkg/protocol"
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

// Status tells of a peer that has lacked a path, or UDP, for warnAfter, or whose path has been lossy for warnOfLossAfter.
const warnAfter, warnOfLossAfter = 10 * time.Second, 5 * time.Second

// PeerStatus describes the tunnel to one member.
type PeerStatus struct {
	ID       peer.ID
	Path     Path
	Endpoint netip.AddrPort // if the path is direct
	Via      peer.ID        // if it is through a relay
	Latency  time.Duration
	// Loss is the share of the recent probes that got no reply, or 0 unless the path is lossy.
	Loss float64
	// Handshake is the kind that the session's key came from, or "" without a path.
	Handshake types.Handshake
	// MTU is the largest packet that the path takes in one datagram.
	MTU int
	// RxBytes and TxBytes count IP packets, over all sessions.
	RxBytes, TxBytes uint64
}

// report is what a controller tells the rest of the node. It outlasts the session.
type report struct {
	way       path.Way // the zero Way while there is no path
	since     time.Time
	latency   time.Duration
	mtu       int
	inUse     time.Time // by this host's packets
	handshake types.Handshake
	choice    path.Choice
	// indirectSince is when the session began, or last had a direct path.
	indirectSince time.Time
	outside       netip.AddrPort // the controller's
	// lossySince is when the path, or a better one that is shunned, began to be lossy. It is zero while neither is.
	lossySince time.Time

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
	r.way, r.inUse, r.latency, r.mtu, r.handshake = way.Shown(), c.lastOwnPacket, 0, 0, ""
	c.notePathless(*r)
	if way.Kind != path.Idle {
		r.latency, r.mtu = c.finder.Latency(), min(out.room, c.v.config.InterfaceMTU)
		if r.handshake = types.HandshakeClassical; out.key.Flags&protocol.Hybrid != 0 {
			r.handshake = types.HandshakeHybrid
		}
	}
	if r.outside = c.outside; way.Kind == path.Direct || way.Kind == path.Idle || r.indirectSince.Before(c.connected) {
		r.indirectSince = c.now
	}
	if r.choice = c.finder.Choice(); way.Kind == path.Idle {
		r.choice = path.Choice{}
	}
	if r.choice.Current.Loss+r.choice.Shunned.Loss == 0 {
		r.lossySince = time.Time{}
	} else if r.lossySince.IsZero() {
		r.lossySince = c.now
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
			report.way, report.mtu, report.handshake = path.Way{Kind: PathStream}, v.other.MTU(), types.HandshakeClassical
		}
		peers = append(peers, PeerStatus{
			ID: r.id, Path: report.way.Kind, Endpoint: report.way.Endpoint, Via: report.way.Via,
			Latency: report.latency, Loss: report.choice.Current.Loss, Handshake: report.handshake, MTU: report.mtu, RxBytes: r.rx.Load(), TxBytes: r.tx.Load(),
		})
	}
	slices.SortFunc(peers, func(a, b PeerStatus) int { return cmp.Compare(a.ID, b.ID) })
	return peers
}

const exposed = "the host's other networks can reach its overlay addresses and pose as members, unless it runs with --userspace"

// Warnings returns the tunnel's lasting faults.
func (v *VPN) Warnings() []health.Warning {
	warnings := v.groupWarnings()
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
	return append(warnings, v.pathWarnings()...)
}

// pathWarnings are about the peers that this host's packets go to.
func (v *VPN) pathWarnings() (warnings []health.Warning) {
	stuck := map[Path][]string{}
	var lossy []string
	for _, r := range v.remotes.all() {
		report := r.lastReport()
		if v.other.Carries(r.id) || time.Since(report.inUse) >= neededFor {
			continue
		}
		if report.inUse.Sub(report.since) >= warnAfter {
			stuck[report.way.Kind] = append(stuck[report.way.Kind], r.id.String())
		}
		switch loss := report.choice.Current.Loss; {
		case report.lossySince.IsZero() || report.inUse.Sub(report.lossySince) < warnOfLossAfter:
		case loss > 0:
			lossy = append(lossy, fmt.Sprintf("%s (%s)", r.id, percent(loss)))
		default:
			lossy = append(lossy, fmt.Sprintf("%s (%s on %s, so another is in use)", r.id, percent(report.choice.Shunned.Loss), describe(report.choice.Shunned.Way)))
		}
	}
	if lossy != nil {
		warnings = append(warnings, health.Warning{
			Code:    "lossy-path",
			Message: "probes are lost on the way to " + someOf(lossy) + ": look for weak Wi-Fi, a bad cable or a full link at either end",
		})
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
	return text.FirstFew(ids, shown)
}
