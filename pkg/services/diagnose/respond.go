package diagnose

import (
	"net/netip"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/internal/limit"
	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services/userspace"
	"github.com/mudler/edgevpn/pkg/trust/policy"
	"github.com/mudler/edgevpn/pkg/vpn"
)

// How many attempts a node follows at once, and for how long.
const (
	MaxWatches          = 64
	MaxWatchesPerMember = 16
	watchTimeout        = 20 * time.Second
)

// Responder tells members what has become of their own attempts to reach a port.
type Responder struct {
	host    Host
	watches limit.Counter[peer.ID]
}

// Respond serves protocol.PortProtocol until Close. The host must have an Overlay.
func Respond(h Host) *Responder {
	r := &Responder{host: h}
	h.Node.Handle(protocol.PortProtocol, r.serve)
	return r
}

// Close stops serving. The streams that are open end with the node.
func (r *Responder) Close() error {
	r.host.Node.Unhandle(protocol.PortProtocol)
	return nil
}

func (r *Responder) serve(s network.Stream) {
	defer s.Close()
	caller := s.Conn().RemotePeer()
	_ = s.SetDeadline(time.Now().Add(watchTimeout)) // fails only for a stream that has ended
	if !r.watches.Acquire(caller, MaxWatchesPerMember, MaxWatches) {
		_ = protocol.WriteFrame(s, protocol.PortBusy)
		return
	}
	defer r.watches.Release(caller)
	q, err := protocol.ReadFrame[protocol.PortQuery](s, protocol.MaxPortFrame)
	if err != nil {
		return
	}
	if access := r.host.access(caller, q); access != protocol.PortAllowed {
		_ = protocol.WriteFrame(s, access)
		return
	}
	watch := r.host.Tunnel.Watch(q, func() {})
	if protocol.WriteFrame(s, protocol.PortAllowed) == nil {
		_, _ = s.Read(make([]byte, 1)) // until the caller has tried
	}
	_ = protocol.WriteFrame(s, r.host.report(caller, q, watch.Stop()))
}

// access decides as the tunnel does. The rules come first, so that a caller learns nothing of what they deny it.
func (h Host) access(caller peer.ID, q protocol.PortQuery) protocol.PortAccess {
	if client, _ := h.Tunnel.Owner(q.Client); client != caller {
		return protocol.PortStranger
	}
	addr, access := q.Server.Addr(), h.Node.Trust().Access()
	request := policy.Request{Target: portTarget(q.UDP, q.Server.Port())}
	owner, _ := h.Tunnel.Owner(addr)
	gateway, _ := protocol.GatewayOf(owner)
	if gateway == h.Node.ID() {
		access = access.For(owner)
	} else if owner != h.Node.ID() {
		request.Routed = addr
	}
	var isMember bool
	request.From, isMember = access.Member(caller)
	switch request.To = access.Self; {
	case !isMember || !policy.Decide(access.Rules, request).Allowed:
		return protocol.PortDenied
	case !policy.Decide(access.Local, request).Allowed:
		return protocol.PortRestricted
	case !h.Tunnel.Takes(addr):
		return protocol.PortNotServed
	case gateway == h.Node.ID() && !slices.ContainsFunc(h.Devices.List(), func(d types.Device) bool { return peer.ID(d.ID) == owner && d.Live }):
		return protocol.PortDeviceAway
	}
	return protocol.PortAllowed
}

// report tells only of an attempt that was really made. It says what listens only if the host has
// replied, so that a firewall that drops still hides that.
func (h Host) report(caller peer.ID, q protocol.PortQuery, seen vpn.Sighting) (r protocol.PortReport) {
	r.Delivered = seen.Reply != "" || !seen.Attempted.IsZero() && time.Since(seen.Attempted) >= replyTime
	r.Reply = seen.Reply
	if !r.Delivered || !slices.Contains(h.Tunnel.Addresses(), q.Server.Addr()) {
		return r
	}
	if r.Userspace = h.Overlay.Stack != nil; r.Userspace {
		r.Listening = h.listeningInUserspace(q, seen.Reply)
		return r
	} else if seen.Reply == protocol.ReplyAccepted {
		return r
	}
	_, wayBack := h.source(q.Client)
	r.NoWayBack = !wayBack
	listening := platform.Listening(q.UDP, q.Server, h.Tunnel.Interface())
	if closed := seen.Reply == protocol.ReplyReset || q.UDP && seen.Reply == protocol.ReplyClosed; closed || listening == protocol.ListensBacklogged {
		r.Listening = listening
	}
	if mayBeFirewall := r.Listening == "" || r.Listening == protocol.ListensHere; mayBeFirewall && !h.Node.Trust().IsGuest(caller) {
		r.Interface, r.Chains = h.Tunnel.Interface(), suspects(h.Tunnel.Interface(), q.Client, false)
	}
	return r
}

// listeningInUserspace looks at the host's sockets only behind a forwarded port. There is no firewall to blame.
func (h Host) listeningInUserspace(q protocol.PortQuery, reply protocol.PortReply) protocol.Listening {
	if reply != protocol.ReplyAccepted && reply != "" {
		return protocol.ListensNowhere
	}
	forwards := h.Forwards()
	i := slices.IndexFunc(forwards, func(f userspace.Forward) bool { return f.Port == q.Server.Port() && !f.UDP })
	if i < 0 || q.UDP {
		return ""
	}
	for _, loopback := range []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()} {
		switch found := platform.Listening(false, netip.AddrPortFrom(loopback, forwards[i].Local), ""); found {
		case protocol.ListensHere, protocol.ListensBacklogged, "":
			return found
		default:
		}
	}
	return protocol.ListensNowhere
}
