package vpn

import (
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/vpn/path"
)

const (
	// So many of the endpoints that peers see us at are passed on, for so long.
	maxObservations = 3
	observationLife = time.Minute
	// cacheLife is how long our own addresses and relays are not looked up again.
	cacheLife = time.Second
)

// reachability is what this node knows of how it can be reached.
type reachability struct {
	mu       sync.Mutex
	observed []observation // the latest first
	local    platform.Interfaces
	localAt  time.Time
	relays   []*remote // the best first
	relaysAt time.Time
}

type observation struct {
	endpoint netip.AddrPort
	at       time.Time
}

// usable reports whether datagrams may be sent to an endpoint: it is
// neither inside the tunnel nor blocked by the user.
func (v *VPN) usable(e netip.AddrPort) bool {
	addr := e.Addr()
	routable := addr.IsGlobalUnicast() || addr.IsLoopback() || addr.Is4() && addr.IsLinkLocalUnicast()
	return routable && e.Port() != 0 && !v.reach.Forbidden(addr)
}

// endpoints returns ours, sorted into those of our interfaces and the rest.
func (v *VPN) endpoints() (s protocol.Signal) {
	known := v.reach.UDPEndpoints()
	w := &v.place
	w.mu.Lock()
	defer w.mu.Unlock()
	var all []netip.AddrPort
	for _, o := range w.observed {
		if time.Since(o.at) < observationLife {
			all = append(all, o.endpoint)
		}
	}
	for _, e := range append(all, known...) {
		list := &s.Mapped
		if w.isLocalLocked(e.Addr()) {
			list = &s.Local
		}
		if v.usable(e) && !slices.Contains(*list, e) {
			*list = append(*list, e)
		}
	}
	return s
}

func (w *reachability) isLocalLocked(addr netip.Addr) bool { return w.interfacesLocked().Has(addr) }

func (w *reachability) interfacesLocked() platform.Interfaces {
	if time.Since(w.localAt) > cacheLife {
		// Without the list every endpoint counts as mapped, which only takes longer.
		w.local, _ = platform.ReadInterfaces()
		w.localAt = time.Now()
	}
	return w.local
}

func (w *reachability) forgetInterfaces() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.localAt = time.Time{}
}

// wayBack turns the way that a datagram came by into the one that its answer takes.
func (v *VPN) wayBack(way path.Way) path.Way {
	way.Local = v.socket.AnswerFrom(way.Local, way.Endpoint.Addr())
	return way
}

// observe takes the endpoint that the peer saw a probe come from.
func (c *controller) observe(by path.Way, endpoint netip.AddrPort) {
	if by.Kind != path.Direct || by.Local.Port != 0 || !c.v.usable(endpoint) {
		return
	}
	changed := c.observed.endpoint.IsValid() && c.observed.endpoint != endpoint
	c.observed = observation{endpoint, c.now}

	w := &c.v.place
	w.mu.Lock()
	if w.isLocalLocked(endpoint.Addr()) {
		w.mu.Unlock()
		return
	}
	isNew := !slices.ContainsFunc(w.observed, func(o observation) bool { return o.endpoint == endpoint })
	changed = isNew && (changed || len(w.observed) == 0)
	others := slices.DeleteFunc(w.observed, func(o observation) bool { return o.endpoint == endpoint })
	w.observed = append([]observation{c.observed}, others[:min(len(others), maxObservations-1)]...)
	w.mu.Unlock()
	if changed {
		c.v.tellAll(func(c *controller) { c.finder.Remapped(c.now) })
	}
}

// moved has every session check its path, after a change in the host's network.
func (v *VPN) moved() {
	v.place.forgetInterfaces()
	v.tellAll(func(c *controller) {
		c.remote.searched = searchRecord{}
		c.finder.Moved(c.now)
	})
}

func (v *VPN) tellAll(e event) {
	for _, r := range v.remotes.all() {
		v.tell(r, e)
	}
}

func hasProtocol(conn network.Conn, code int) bool {
	_, err := conn.RemoteMultiaddr().ValueForProtocol(code)
	return err == nil
}

func isCircuit(conn network.Conn) bool { return hasProtocol(conn, ma.P_CIRCUIT) }

func isLoopback(conn network.Conn) bool {
	return !isCircuit(conn) && manet.IsIPLoopback(conn.RemoteMultiaddr())
}

// quicEndpoint returns the far end of a direct QUIC connection. The tunnel
// shares its port, so that path is already open.
func quicEndpoint(conn network.Conn) (netip.AddrPort, bool) {
	if isCircuit(conn) || !hasProtocol(conn, ma.P_QUIC_V1) {
		return netip.AddrPort{}, false
	}
	addr, _ := manet.ToNetAddr(conn.RemoteMultiaddr()[:2])
	udpAddr, ok := addr.(*net.UDPAddr)
	if !ok {
		return netip.AddrPort{}, false
	}
	e := udpAddr.AddrPort()
	return netip.AddrPortFrom(e.Addr().Unmap(), e.Port()), true
}
