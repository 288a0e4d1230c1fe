package diagnose

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/node/link"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/trust/policy"
)

const (
	// tryTimeout is enough for a second SYN. A router needs longer to find that a neighbour is missing.
	tryTimeout, routedTimeout = 2500 * time.Millisecond, 5 * time.Second
	// replyTime is how long a host must have had a packet before its silence means anything.
	replyTime = time.Second
	// resetTime is how long a connection is watched for a reset, where its far end gives no report.
	resetTime = 300 * time.Millisecond
	// askTimeout bounds each exchange with the member at the far end.
	askTimeout = 5 * time.Second
)

// Address is one that is tried.
type Address struct {
	netip.Addr
	Owner peer.ID // the member or device that holds it, if any
}

// Target is a port, at the addresses that a name stands for.
type Target struct {
	Addresses []Address // IPv4 first
	// Member is who the name stands for, if that has no address.
	Member peer.ID
	UDP    bool
	Port   uint16
}

func portTarget(udp bool, port uint16) policy.Target {
	if udp {
		return policy.Target{Protocol: policy.UDP, Port: port}
	}
	return policy.Target{Protocol: policy.TCP, Port: port}
}

// Port tries a port, and returns the first thing in the way.
func (p Prober) Port(ctx context.Context, t Target) types.Diagnosis {
	if len(t.Addresses) == 0 {
		return *cmp.Or(p.formerMember(t.Member), p.offline(t.Member), finding(types.VerdictNoRoute, "run the VPN there, and not `edgevpn start`",
			"%s has no overlay address, so it has no ports to reach", p.Name(t.Member)))
	}
	first := p.portAt(ctx, t, t.Addresses[0])
	other := slices.IndexFunc(t.Addresses, func(a Address) bool { return a.Is4() != t.Addresses[0].Is4() })
	// A program goes on to the name's next address at once after these, and only in the end after silence.
	atOnce := slices.Contains([]types.Verdict{types.VerdictNoRoute, types.VerdictNotListening, types.VerdictLoopback, types.VerdictRefused}, first.Verdict)
	if other < 0 || !atOnce && !slices.Contains([]types.Verdict{types.VerdictLocalFirewall, types.VerdictDropped, types.VerdictRejected}, first.Verdict) {
		return first
	}
	switch second := p.portAt(ctx, t, t.Addresses[other]); {
	case second.Verdict != types.VerdictOpen:
	case atOnce:
		second.Notes = append(second.Notes, "it is not open over IPv4: "+first.Message)
		return second
	default:
		first.Notes = append(first.Notes, fmt.Sprintf("it is open at %s, so a program that tries IPv6 gets through", second.Address))
	}
	return first
}

func (p Prober) portAt(ctx context.Context, t Target, to Address) types.Diagnosis {
	a := &attempt{query: protocol.PortQuery{UDP: t.UDP, Server: netip.AddrPortFrom(to.Addr, t.Port)}, owner: to.Owner, name: to.String()}
	d := p.prepare(ctx, a)
	if d == nil {
		p.try(ctx, a)
		d = a.judge()
	}
	d.Address, d.Pong = a.query.Server, a.pong
	return *d
}

// prepare finds the way to the address, or what stands in it before any packet is sent there.
func (p Prober) prepare(ctx context.Context, a *attempt) *types.Diagnosis {
	addr := a.query.Server.Addr()
	q := policy.Request{Target: portTarget(a.query.UDP, a.query.Server.Port())}
	next, routed := p.Tunnel.NextHop(addr)
	gateway, _ := protocol.GatewayOf(a.owner)
	if a.hop = cmp.Or(gateway, a.owner, next); a.owner != "" {
		a.name = p.Name(a.owner)
	} else if q.Routed = addr; !routed {
		return p.unrouted(Address{Addr: addr})
	}
	a.hopName, a.tunnel = p.Name(a.hop), p.Tunnel.Interface()
	if d := p.absentHop(a, q); d != nil {
		return d
	} else if !routed || next != a.hop {
		return p.unrouted(Address{addr, a.owner})
	}
	var inTunnel bool
	if a.query.Client, inTunnel = p.source(addr); !inTunnel {
		return cmp.Or(p.unusedOffer(addr), p.bypassed(addr, a.query.Client))
	}
	if a.hop != p.Node.ID() && !node.PartsOf(p.Node).Wire.Carries(a.hop) {
		pong, d := p.probe(ctx, a.hop)
		if d != nil {
			return a.behindHop(d)
		}
		a.pong = &pong
	}
	return p.denial(cmp.Or(a.owner, a.hop), q)
}

func (p Prober) absentHop(a *attempt, q policy.Request) *types.Diagnosis {
	if a.owner != "" && a.owner != a.hop { // a device
		if d := p.formerMember(a.owner); d != nil {
			return d
		}
	}
	if a.hop == p.Node.ID() {
		return nil
	}
	return a.behindHop(p.absent(a.hop, q))
}

// behindHop says what a finding about a router or a gateway has to do with the address.
func (a *attempt) behindHop(d *types.Diagnosis) *types.Diagnosis {
	if d != nil && a.hop != a.owner {
		d.Message = fmt.Sprintf("%s is reached through %s, and %s", a.name, a.hopName, d.Message)
	}
	return d
}

// try makes the attempt, with the tunnel watching at both ends.
func (p Prober) try(ctx context.Context, a *attempt) {
	far := p.ask(ctx, a)
	if far != nil {
		defer far.Reset() //nolint:errcheck // nothing more is wanted of it
	}
	if a.access != protocol.PortAllowed && a.access != protocol.PortBusy && a.access != "" {
		return
	}
	patience, trip := tryTimeout, time.Duration(0)
	if a.owner != a.hop {
		patience = routedTimeout
	}
	if a.pong != nil {
		trip = time.Duration(a.pong.LatencyMS * float64(time.Millisecond))
	}
	ctx, cancel := context.WithTimeout(ctx, patience+2*trip)
	defer cancel()
	watch := p.Tunnel.Watch(a.query, cancel)
	a.err = p.connect(ctx, a, resetTime+trip)
	a.seen, a.ended = watch.Stop(), time.Now()

	if a.hop == p.Node.ID() {
		a.report = &protocol.PortReport{Delivered: true, Reply: a.seen.Reply}
	} else if a.access == protocol.PortAllowed && far.SetDeadline(time.Now().Add(askTimeout)) == nil && far.CloseWrite() == nil {
		if report, err := protocol.ReadFrame[protocol.PortReport](far, protocol.MaxPortFrame); err == nil {
			a.report = &report
		}
	}
	if a.seen.Attempted.IsZero() && a.tunnel != "" {
		a.ownChains = suspects(a.tunnel, a.query.Client, true)
	}
}

// ask has the member at the far end watch too. It returns nil if that cannot be had.
func (p Prober) ask(ctx context.Context, a *attempt) network.Stream {
	if a.hop == p.Node.ID() {
		a.access = p.access(a.hop, a.query)
		return nil
	} else if a.outdated = node.PartsOf(p.Node).Wire.Carries(a.hop); a.outdated {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	s, err := p.Node.OpenStream(ctx, a.hop, protocol.PortProtocol)
	if err != nil {
		a.outdated = errors.Is(err, link.ErrNotSupported)
		return nil
	}
	if s.SetDeadline(time.Now().Add(askTimeout)) == nil && protocol.WriteFrame(s, a.query) == nil {
		a.access, _ = protocol.ReadFrame[protocol.PortAccess](s, protocol.MaxPortFrame) // the port is then tried without its help
	}
	return s
}

// connect opens a TCP connection and closes it, or sends an empty datagram and waits for any in return.
func (p Prober) connect(ctx context.Context, a *attempt, linger time.Duration) error {
	conn, err := p.dial(ctx, a.query)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if a.query.UDP {
		if _, err = conn.Write(nil); err == nil {
			_, err = conn.Read(make([]byte, 1<<16))
		}
		return err
	}
	// A member in userspace accepts a forwarded port before it knows whether anything is behind it.
	if a.access != protocol.PortAllowed && a.owner == a.hop && conn.SetReadDeadline(time.Now().Add(linger)) == nil {
		if _, err := conn.Read(make([]byte, 1)); isReset(err) {
			return err
		}
	}
	return nil
}

// isReset also goes by the words, since those are all that the userspace stack's errors have.
func isReset(err error) bool {
	return platform.Errno(err) == syscall.ECONNRESET || err != nil && strings.HasSuffix(err.Error(), "connection reset by peer")
}

func (p Prober) dial(ctx context.Context, q protocol.PortQuery) (net.Conn, error) {
	carrier := portTarget(q.UDP, 0).Protocol.String()
	if platform.This == platform.Linux || p.Overlay.Stack != nil {
		return p.Overlay.DialContext(ctx, carrier, q.Server.String())
	}
	return new(net.Dialer).DialContext(ctx, carrier, q.Server.String()) // no socket can be bound to the tunnel there, but the route is known to lead into it
}
