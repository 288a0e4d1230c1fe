// Package diagnose finds out why a member or a port cannot be reached, and examines the host for `edgevpn netcheck`.
//
// It goes by what it sees. A port is really tried, and the tunnel at each end says whether the attempt and
// its reply came past. A firewall's rules are read only to suggest a fix, once it is known to be in the way.
package diagnose

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/health"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/node/link"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services/devices"
	"github.com/mudler/edgevpn/pkg/services/overlay"
	"github.com/mudler/edgevpn/pkg/services/userspace"
	"github.com/mudler/edgevpn/pkg/trust/policy"
	"github.com/mudler/edgevpn/pkg/vpn"
)

// pingTimeout leaves time to find a peer and open a session with it.
const pingTimeout = 5 * time.Second

// Host is the parts of a daemon that are asked.
type Host struct {
	Node    *node.Node
	Tunnel  *vpn.VPN         // nil for a node without one
	Overlay *overlay.Network // nil for a node without an address, and so are the rest
	Devices *devices.Service
	// Forwards returns the ports that a node in userspace passes on.
	Forwards func() []userspace.Forward
	// Split says through what the host's programs find the network's names, or why they do not.
	Split func() (through string, err error)
}

// Prober answers one question.
type Prober struct {
	Host
	// Status is the daemon's, as of the question.
	Status types.Status
	// Name returns what to call a member or a device, which may be long gone.
	Name func(peer.ID) string
}

func finding(verdict types.Verdict, fix, format string, args ...any) *types.Diagnosis {
	return &types.Diagnosis{Verdict: verdict, Message: fmt.Sprintf(format, args...), Fix: fix}
}

// warning returns the message of the first of the daemon's warnings that has one of the codes, or "".
func (p Prober) warning(codes ...string) string {
	if i := slices.IndexFunc(p.Status.Warnings, func(w health.Warning) bool { return slices.Contains(codes, w.Code) }); i >= 0 {
		return p.Status.Warnings[i].Message
	}
	return ""
}

// Unknown explains why a word stands for nothing that this node knows of.
func (p Prober) Unknown(cause error) *types.Diagnosis {
	d := finding(types.VerdictNoName, "", "%v", cause)
	switch guard := p.Node.Trust(); {
	case guard.Ready() != nil:
		return p.shutOut()
	case guard.IsGuest(p.Node.ID()):
		d.Fix = fmt.Sprintf("a guest knows only the members that an access rule connects it with: if there is such a member, ask an admin for a rule with `from: %s`", p.Node.ID())
	case len(p.Node.Connected()) == 0:
		d.Fix = "this node is connected to no member, so it may not have heard of that one: run `edgevpn netcheck`"
	}
	return d
}

func (p Prober) shutOut() *types.Diagnosis {
	if err := p.Node.Trust().Ready(); err != nil {
		return finding(types.VerdictDenied, err.Error(), "the network lets no traffic reach this node")
	}
	return nil
}

// Ping probes the tunnel to a member, and says so if the rules would refuse the system's ping.
func (p Prober) Ping(ctx context.Context, id peer.ID) (types.Pong, *types.Diagnosis) {
	icmp := policy.Request{Target: policy.Target{Protocol: policy.ICMP}}
	if d := p.absent(id, icmp); d != nil {
		return types.Pong{}, d
	}
	pong, d := p.probe(ctx, id)
	if denial := p.denial(id, icmp); d == nil && denial != nil {
		pong.Note = fmt.Sprintf("%s is up, but %s; `edgevpn ping %[1]s:PORT` tries a port", pong.Name, denial.Message)
		pong.Rule = denial.Rule
	}
	return pong, d
}

// absent returns why it is no use to call a member, or nil. q is what the caller wants of it.
func (p Prober) absent(id peer.ID, q policy.Request) *types.Diagnosis {
	if d := cmp.Or(p.shutOut(), p.formerMember(id), p.offline(id)); d != nil {
		return d
	}
	guard, name := p.Node.Trust(), p.Name(id)
	if !guard.Acquainted(p.Node.ID(), id) { // without a rule there is not even a tunnel
		if d := p.denial(id, q); d != nil {
			return d
		}
	}
	if err := guard.Admit(id); err != nil {
		return finding(types.VerdictDenied, cmp.Or(p.warning("members-outdated", "peergate-refused"), "see the warnings of `edgevpn status` on both hosts"),
			"this node keeps %s out: %v", name, err)
	}
	if !node.PartsOf(p.Node).Links.Admits(id) {
		return finding(types.VerdictDenied, fmt.Sprintf("change that flag here for the peer ID %s", id),
			"this node keeps %s out, by its --block-peers, --allow-peers or --blacklist", name)
	}
	return nil
}

func (p Prober) formerMember(id peer.ID) *types.Diagnosis {
	if _, isMember := p.Node.Trust().Access().Member(id); isMember {
		return nil
	}
	return finding(types.VerdictDenied, "`edgevpn members --all` on a full member says whether it is revoked, has expired or waits for an admin",
		"%s (%s) is not a member of the network now", p.Name(id), id)
}

func (p Prober) offline(id peer.ID) (d *types.Diagnosis) {
	state, heard := p.Node.StateOf(id)
	switch state {
	case types.MemberStopped:
		d = finding(types.VerdictOffline, "start it there, with `sudo edgevpn up`", "%s is offline: edgevpn was stopped there, and %s", p.Name(id), lastHeard(heard))
	case types.MemberOffline:
		d = finding(types.VerdictOffline, fmt.Sprintf("check that the machine is on, and that `edgevpn status` there shows the peer ID %s", id),
			"%s is offline: it %s", p.Name(id), lastHeard(heard))
		if len(p.Node.Connected()) == 0 {
			d.Notes = []string{"this node is connected to no member at all, so it may be the one that is cut off: run `edgevpn netcheck`"}
		}
	default:
		return nil
	}
	d.LastHeard = heard.UTC().Truncate(time.Second)
	return d
}

func lastHeard(at time.Time) string {
	if at.IsZero() {
		return "has not been heard since this node started"
	}
	return fmt.Sprintf("was last heard at %s (%v ago)", at.Format("2006-01-02 15:04:05 MST"), time.Since(at).Round(time.Second))
}

// probe pings inside the tunnel. It opens a stream meanwhile, since only that shows a member's refusal of this node.
func (p Prober) probe(ctx context.Context, id peer.ID) (types.Pong, *types.Diagnosis) {
	ctx, cancel := context.WithTimeout(ctx, pingTimeout)
	var (
		asking  sync.WaitGroup
		refusal error
	)
	if !slices.Contains(p.Node.Connected(), id) {
		asking.Go(func() {
			if s, err := p.Node.OpenStream(ctx, id, protocol.PortProtocol); err == nil {
				_ = s.Reset()
			} else if errors.Is(err, link.ErrRefused) {
				refusal = err
				cancel()
			}
		})
	}
	result, err := p.Tunnel.Ping(ctx, id)
	cancel()
	asking.Wait()
	switch name := p.Name(id); {
	case err == nil:
		pong := types.Pong{ID: types.PeerID(id), Name: name, Why: result.Why, Route: types.Route{
			Path: result.Path.String(), Endpoint: result.Endpoint, Via: types.PeerID(result.Via), LatencyMS: float64(result.RTT.Microseconds()) / 1000, Loss: result.Loss,
		}}
		if result.Via != "" {
			pong.ViaName = p.Name(result.Via)
		}
		return pong, nil
	case refusal != nil:
		return types.Pong{}, finding(types.VerdictDenied, fmt.Sprintf("see whether --block-peers or --allow-peers on %s keeps out the peer ID %s", name, p.Node.ID()),
			"%s is up, but does not admit this node", name)
	case !errors.Is(err, context.DeadlineExceeded):
		return types.Pong{}, finding(types.VerdictNoAnswer, "", "no answer from %s: %v", name, err)
	}
	return types.Pong{}, p.pathless(id)
}

func (p Prober) pathless(id peer.ID) *types.Diagnosis {
	if d := p.offline(id); d != nil { // the news may have come meanwhile
		return d
	}
	_, heard := p.Node.StateOf(id)
	d := finding(types.VerdictNoPath, fmt.Sprintf("check that it still runs, with the peer ID %s, and run `edgevpn netcheck` on both hosts; "+
		"two that cannot meet need a member with a public address as their relay", id),
		"no answer from %s by any path within %v; it %s", p.Name(id), pingTimeout, lastHeard(heard))
	d.LastHeard = heard.UTC().Truncate(time.Second)
	if w := p.warning("no-peers", "udp-blocked", "limited-relay", "duplicate-identity"); w != "" {
		d.Notes = []string{w}
	}
	return d
}
