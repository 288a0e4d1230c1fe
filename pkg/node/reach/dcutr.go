package reach

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/event"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	libp2pprotocol "github.com/libp2p/go-libp2p/core/protocol"
	"github.com/libp2p/go-libp2p/p2p/protocol/holepunch"
	"github.com/libp2p/go-libp2p/p2p/protocol/holepunch/pb"
	"github.com/libp2p/go-msgio/pbio"
	ma "github.com/multiformats/go-multiaddr"
	"github.com/multiformats/go-multistream"
	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/mudler/edgevpn/internal/iprange"
	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/node/link"
	"github.com/mudler/edgevpn/pkg/node/transport"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// EdgeVPN 0.35 says nothing over a public relay's circuit. It waits for a
// direct connection, which between two NATs takes libp2p's hole punching. The
// library's service cannot run here: it goes by the direction of a connection,
// which is wrong for those that we dial, and it would punch for members too.
//
//	callee -- CONNECT, endpoints --> caller
//	callee <-- CONNECT, endpoints -- caller
//	callee -- SYNC ----------------> caller      and then both send
const (
	dcutrTries   = 3
	dcutrMessage = 4096
	// The caller has proved nothing yet, so all strangers share one pace.
	dcutrEvery, dcutrBurst = 2 * time.Second, 32
	// dcutrWait is the time that a callee gets. It first dials us in vain, for up to 10 s.
	dcutrWait = 15 * time.Second

	// agent is what every release of EdgeVPN calls itself in libp2p's identify.
	agent = "edgevpn"
)

var errNoPunch = errors.New("it runs EdgeVPN 0.35, and answers only through a public relay")

// dcutr punches holes with EdgeVPN 0.35 peers.
type dcutr struct {
	*Reach
	pace *rate.Limiter
}

func (r *Reach) startDCUtR() error {
	if r.config.NativeOnly {
		return nil
	}
	identified, err := r.host.EventBus().Subscribe(new(event.EvtPeerIdentificationCompleted))
	if err != nil {
		return err
	}
	d := dcutr{r, rate.NewLimiter(rate.Every(dcutrEvery), dcutrBurst)}
	r.host.SetStreamHandler(holepunch.Protocol, d.answer)
	r.work.Go(func() {
		defer identified.Close()
		for {
			select {
			case e := <-identified.Out():
				if e, ok := e.(event.EvtPeerIdentificationCompleted); ok && d.calledBy035(e) && d.pace.Allow() {
					r.work.Go(func() { d.lead(e.Conn) })
				}
			case <-r.ctx.Done():
				return
			}
		}
	})
	return nil
}

func (d dcutr) calledBy035(e event.EvtPeerIdentificationCompleted) bool {
	return isCircuit(e.Conn) && !transport.Outbound(e.Conn) && !d.direct(e.Peer) &&
		e.AgentVersion == agent && !slices.Contains(e.Protocols, protocol.HelloProtocol)
}

// awaitPunch follows a dial that has reached a peer which makes no hello. If
// that is a 0.35 peer behind a public relay, it waits for the peer to punch, and
// otherwise hangs up and fails, so that the seeker calls again. libp2p leads a
// punch only at the moment when a circuit arrives, and not even then until it
// has learned its outside address, so an open circuit would stay useless.
func (r *Reach) awaitPunch(p peer.ID) error {
	limited := func() bool { return r.host.Network().Connectedness(p) == network.Limited }
	if name, _ := r.host.Peerstore().Get(p, "AgentVersion"); r.config.NativeOnly || name != agent || !limited() {
		return link.ErrForeign
	}
	defer r.links.Keep(p)()
	canPunch := func() bool {
		spoken, _ := r.host.Peerstore().SupportsProtocols(p, holepunch.Protocol)
		return len(spoken) > 0
	}
	could := canPunch()
	r.waitUntil(r.ctx, dcutrWait, func() bool { return !limited() || !could && canPunch() })
	if r.links.Foreign(p) {
		return link.ErrForeign
	}
	for _, c := range r.host.Network().ConnsToPeer(p) {
		if c.Stat().Limited && transport.Outbound(c) {
			_ = c.Close()
		}
	}
	return errNoPunch
}

func isCircuit(c network.Conn) bool {
	return transport.KindOf(c.RemoteMultiaddr()) == transport.Circuit
}

func (d dcutr) direct(p peer.ID) bool {
	return slices.ContainsFunc(d.host.Network().ConnsToPeer(p), func(c network.Conn) bool { return !isCircuit(c) })
}

func (d dcutr) lead(c network.Conn) {
	for try := 0; try < dcutrTries && !c.IsClosed() && !d.direct(c.RemotePeer()) && wake.Sleep(d.ctx, time.Duration(try)*time.Second); try++ {
		if err := d.ask(c); err != nil {
			d.log.Debug("no direct connection to a 0.35 peer", zap.Stringer("peer", c.RemotePeer()), zap.Error(err))
		}
	}
}

func (d dcutr) ask(c network.Conn) error {
	s, err := c.NewStream(network.WithAllowLimitedConn(d.ctx, "hole punch"))
	if err != nil {
		return err
	}
	defer s.Close()
	if err := errors.Join(s.SetDeadline(time.Now().Add(punchTimeout)),
		multistream.SelectProtoOrFail[libp2pprotocol.ID](holepunch.Protocol, s), d.offer(s)); err != nil {
		return err
	}
	routes, err := d.takeOffer(pbio.NewDelimitedReader(s, dcutrMessage))
	if err != nil {
		return err
	}
	if err := pbio.NewDelimitedWriter(s).WriteMsg(&pb.HolePunch{Type: pb.HolePunch_SYNC.Enum()}); err != nil {
		return err
	}
	return d.dial(c.RemotePeer(), routes)
}

func (d dcutr) answer(s network.Stream) {
	defer s.Close()
	if !isCircuit(s.Conn()) || !transport.Outbound(s.Conn()) || !d.pace.Allow() || s.SetDeadline(time.Now().Add(punchTimeout)) != nil {
		return
	}
	messages := pbio.NewDelimitedReader(s, dcutrMessage)
	if routes, err := d.takeOffer(messages); err == nil && d.offer(s) == nil && messages.ReadMsg(new(pb.HolePunch)) == nil {
		_ = d.dial(s.Conn().RemotePeer(), routes) // the callee tries again
	}
}

// offer sends our public endpoints.
func (d dcutr) offer(s network.Stream) error {
	d.weighObservations()
	message := &pb.HolePunch{Type: pb.HolePunch_CONNECT.Enum()}
	for _, at := range d.UDPEndpoints() {
		if iprange.IsPublic(at.Addr()) {
			message.ObsAddrs = append(message.ObsAddrs, transport.Addr(transport.QUIC, at).Bytes())
		}
	}
	return pbio.NewDelimitedWriter(s).WriteMsg(message)
}

// takeOffer reads the peer's public endpoints, and opens our NAT to them with
// packets that die before they reach the peer's.
func (d dcutr) takeOffer(messages pbio.Reader) (routes []transport.Route, err error) {
	var message pb.HolePunch
	if err := messages.ReadMsg(&message); err != nil {
		return nil, err
	}
	var targets []netip.AddrPort
	for _, raw := range message.GetObsAddrs() {
		addr, _ := ma.NewMultiaddrBytes(raw) // then it has no endpoint
		at, _ := transport.Endpoint(addr)
		if len(routes) < maxPunchEndpoints && transport.KindOf(addr) == transport.QUIC && iprange.IsPublic(at.Addr()) && !d.Forbidden(at.Addr()) {
			targets = append(targets, at)
			routes = append(routes, transport.Route{Addr: addr})
		}
	}
	d.sendOpeners(targets, firstHops)
	return routes, nil
}

// dial lets the peer's packets open its NAT, and dials unless they brought a connection.
func (d dcutr) dial(p peer.ID, routes []transport.Route) error {
	if d.waitUntil(d.ctx, followerDelay, func() bool { return d.direct(p) }) {
		return nil
	}
	ctx, cancel := context.WithTimeout(d.ctx, upgradeDial)
	defer cancel()
	_, err := d.host.Dial(ctx, p, routes)
	return err
}
