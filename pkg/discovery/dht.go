package discovery

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ipfs/go-cid"
	dht "github.com/libp2p/go-libp2p-kad-dht"
	pb "github.com/libp2p/go-libp2p-kad-dht/pb"
	"github.com/libp2p/go-libp2p-kad-dht/records"
	"github.com/libp2p/go-libp2p/core/event"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	"golang.org/x/time/rate"

	"github.com/mudler/edgevpn/pkg/config/token"
	"github.com/mudler/edgevpn/pkg/node/transport"
)

const (
	// maxProviders is how many members one lookup reports. One is enough to join.
	maxProviders = 64
	// providersEach is how many of them one server can name, so that one that lies cannot end the lookup.
	providersEach = maxProviders / 4

	// A server keeps records for strangers, so their rate and life bound its memory.
	recordLife  = 12 * time.Hour
	recordEvery = 2 * time.Second
	recordBurst = 2048
)

// DHT holds the settings of discovery by Kademlia.
type DHT struct {
	options []dht.Option
}

// NewDHT returns settings that apply options after the node's own.
func NewDHT(options ...dht.Option) *DHT { return &DHT{options: options} }

// PublicBootstrapPeers returns the entry points of the public IPFS DHT.
func PublicBootstrapPeers() []ma.Multiaddr { return slices.Clone(dht.DefaultBootstrapPeers) }

// Kademlia is a host's place in a DHT. It sends nothing unless asked to.
type Kademlia struct {
	host    host.Host
	network func() token.Network
	dht     *dht.IpfsDHT
	role    event.Emitter
	records *rate.Limiter
	sender  *pb.ProtocolMessenger
	guard   atomic.Pointer[Guard] // nil without one
}

// Guard keeps a network's guests from finding its members.
type Guard interface {
	// MayAsk reports whether a peer may be told of members without naming the network's rendezvous.
	MayAsk(peer.ID) bool
	IsGuest(peer.ID) bool
}

// Join prepares h as a client of whichever DHT its connected peers serve. n returns the token of the moment.
func (d *DHT) Join(h host.Host, n func() token.Network) (_ *Kademlia, err error) {
	k := &Kademlia{host: h, network: n, records: rate.NewLimiter(rate.Every(recordEvery), recordBurst)}
	if k.role, err = h.EventBus().Emitter(new(event.EvtLocalReachabilityChanged)); err != nil {
		return nil, err
	}
	k.dht, err = dht.New(discreetHost{h}, slices.Concat([]dht.Option{
		dht.Mode(dht.ModeAuto),
		dht.DisableAutoRefresh(),
		// The library leaves out the value store only under a prefix of our own.
		dht.ProtocolPrefix("/edgevpn"), dht.V1ProtocolOverride(dht.ProtocolDHT), dht.DisableValues(),
		dht.ProviderManagerOpts(records.ProvideValidity(recordLife), records.ProviderAddrTTL(recordLife)),
		dht.OnRequestHook(k.screen), dht.WithCustomMessageSender(newExchanger),
		dht.RoutingTableFilter(func(_ any, p peer.ID) bool { return k.mayServe(p) }),
	}, d.options)...)
	if err != nil {
		return nil, errors.Join(err, k.role.Close())
	}
	if k.sender, err = pb.NewProtocolMessenger(k.dht.MessageSender()); err != nil {
		return nil, errors.Join(err, k.Close())
	}
	return k, nil
}

// Restrict has the server answer only questions about the network's rendezvous, which
// it takes the token to ask, unless the guard allows the peer more. Call it before Serve.
func (k *Kademlia) Restrict(g Guard) { k.guard.Store(&g) }

func (k *Kademlia) mayAsk(p peer.ID) bool {
	g := k.guard.Load()
	return g == nil || (*g).MayAsk(p)
}

// mayServe reports whether lookups may start from a peer. They would tell it the rendezvous, so
// it must not be a guest, nor a stranger that has called us, which may be a guest under another key.
func (k *Kademlia) mayServe(p peer.ID) bool {
	return k.mayAsk(p) || !(*k.guard.Load()).IsGuest(p) && slices.ContainsFunc(k.host.Network().ConnsToPeer(p), transport.Outbound)
}

// Serve says whether to answer other nodes' queries.
func (k *Kademlia) Serve(on bool) error {
	reachability := network.ReachabilityPrivate
	if on {
		reachability = network.ReachabilityPublic
	}
	return k.role.Emit(event.EvtLocalReachabilityChanged{Reachability: reachability})
}

// screen sees each request before the library does. It empties one to store a
// record that is not for this network's rendezvous, which has it refused, and filters
// the addresses of any other. To one that looks for members it adds this node, which
// thus need not announce itself.
func (k *Kademlia) screen(ctx context.Context, s network.Stream, request *pb.Message) {
	kind, stranger := request.GetType(), !k.mayAsk(s.Conn().RemotePeer())
	if kind != pb.Message_ADD_PROVIDER && kind != pb.Message_GET_PROVIDERS && !stranger {
		return
	}
	keys := append(Windows(k.network(), time.Now()), LastingRendezvous(k.network()))
	i := slices.IndexFunc(keys, func(key cid.Cid) bool { return bytes.Equal(key.Hash(), request.GetKey()) })
	switch {
	case stranger && i < 0:
		_ = s.Reset()               // any answer would name other servers, which are members
		request.ProviderPeers = nil // the library handles the request all the same
	case kind == pb.Message_GET_PROVIDERS && i >= 0:
		_ = k.dht.Provide(ctx, keys[i], false) // which only stores, and logs its own failure
	case kind == pb.Message_ADD_PROVIDER && (i < 0 || !k.records.Allow()):
		request.ProviderPeers = nil
	case kind == pb.Message_ADD_PROVIDER:
		for _, p := range request.GetProviderPeers() {
			filterPeer(p, s.Conn(), true)
		}
	}
}

// Enter starts from the connected peers that serve the DHT, and reports
// whether there is any.
func (k *Kademlia) Enter() (entered bool) {
	for _, p := range k.host.Network().Peers() {
		spoken, _ := k.host.Peerstore().SupportsProtocols(p, dht.ProtocolDHT)
		if len(spoken) > 0 && k.host.Network().Connectedness(p) == network.Connected && k.mayServe(p) {
			_, _ = k.dht.RoutingTable().TryAddPeer(p, true, true) // a full table has servers enough
			entered = true
		}
	}
	return entered
}

// directly keeps a lookup off circuits. On a public relay's, libp2p opens no
// stream but waits for a hole to be punched, and the lookup would wait with it.
// It also lifts libp2p's pause after a failed dial: the caller sets the pace.
func directly(ctx context.Context) context.Context {
	return network.WithForceDirectDial(ctx, "DHT lookup")
}

// Find calls found for the peers that announced themselves under key, and whose addresses are still known.
func (k *Kademlia) Find(ctx context.Context, key cid.Cid, found func(peer.AddrInfo)) {
	ctx, stop := context.WithCancel(directly(ctx))
	defer stop()
	var reported []peer.ID
	// The library's own limit would count our own record, and those in our own store that have no address.
	for p := range k.dht.FindProvidersAsync(ctx, key, 0) {
		if p.ID != k.host.ID() && len(p.Addrs) > 0 {
			found(p)
			reported = append(reported, p.ID)
		}
		if len(reported) == maxProviders {
			break
		}
	}
	// Of each peer it passes on the first server's addresses, and only stores the others', which may be newer.
	for _, p := range reported {
		found(k.host.Peerstore().PeerInfo(p))
	}
}

// Locate returns the addresses that the DHT has for a peer.
func (k *Kademlia) Locate(ctx context.Context, p peer.ID) ([]ma.Multiaddr, error) {
	found, err := k.dht.FindPeer(directly(ctx), p)
	return found.Addrs, err
}

// Close leaves the DHT.
func (k *Kademlia) Close() error { return errors.Join(k.dht.Close(), k.role.Close()) }
