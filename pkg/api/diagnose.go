package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/services/diagnose"
	"github.com/mudler/edgevpn/pkg/trust"
)

// lookupTimeout bounds the question for a name that is not the network's.
const lookupTimeout = 5 * time.Second

// prober returns one that knows the network as it is now.
func (s *Server) prober() diagnose.Prober {
	p := diagnose.Prober{Host: s.host, Status: s.Status()}
	names := map[peer.ID]string{s.node.ID(): s.node.Name()}
	for _, m := range p.Status.Peers {
		names[peer.ID(m.ID)] = m.Name
	}
	p.Name = func(id peer.ID) string { return cmp.Or(names[id], s.node.NameOf(id)) }
	return p
}

func (s *Server) diagnose(w http.ResponseWriter, r *http.Request) error {
	host, target, err := parsePort(r.PathValue("target"))
	if err != nil {
		return fail(http.StatusBadRequest, err)
	} else if s.host.Overlay == nil {
		return fail(http.StatusConflict, errors.New("this node has no overlay address: try the port from one that runs the VPN"))
	}
	p := s.prober()
	var addrs []netip.Addr
	target.Member, addrs, err = s.resolve(r.Context(), p.Status.Peers, host)
	if _, ambiguous := errors.AsType[trust.AmbiguousError](err); ambiguous {
		return fail(http.StatusConflict, err)
	} else if err != nil {
		return reply(w, p.Unknown(err))
	}
	slices.SortStableFunc(addrs, func(a, b netip.Addr) int { return a.BitLen() - b.BitLen() })
	for _, addr := range slices.CompactFunc(addrs, func(a, b netip.Addr) bool { return a.Is4() == b.Is4() }) { // the first of each family
		target.Addresses = append(target.Addresses, diagnose.Address{Addr: addr, Owner: s.holder(addr)})
	}
	if target.Member == s.node.ID() || slices.ContainsFunc(target.Addresses, func(a diagnose.Address) bool { return a.Owner == s.node.ID() }) {
		return fail(http.StatusConflict, fmt.Errorf("%.64q is this node: try its port from another member", host))
	}
	return reply(w, p.Port(r.Context(), target))
}

// parsePort reads HOST:PORT, where the port may be a service's name, and may have /tcp or /udp after it.
func parsePort(word string) (host string, t diagnose.Target, err error) {
	host, port, err := net.SplitHostPort(strings.TrimSpace(word))
	port, carrier, named := strings.Cut(strings.ToLower(port), "/")
	if !named {
		carrier = "tcp"
	}
	if err != nil || host == "" || carrier != "tcp" && carrier != "udp" {
		return "", t, fmt.Errorf("%.64q is no host and port: write db:22, db:53/udp, or [fd00::1]:22 for an IPv6 address", word)
	}
	number, err := net.LookupPort(carrier, port)
	if err != nil || number == 0 {
		return "", t, fmt.Errorf("%.64q is no port: use one number from 1 to 65535", port)
	}
	return host, diagnose.Target{UDP: carrier == "udp", Port: uint16(number)}, nil
}

// resolve returns the addresses that a word stands for, or else the member that has none.
// Unlike a member's name, a published one may lead to one address of a member, or to no member.
func (s *Server) resolve(ctx context.Context, peers []types.Peer, word string) (peer.ID, []netip.Addr, error) {
	if addr, err := netip.ParseAddr(word); err == nil {
		return "", []netip.Addr{addr.Unmap().WithZone("")}, nil
	}
	id, err := s.identify(word)
	_, isHost := s.names.Directory().FindHost(word)
	if publisher, _ := s.names.Directory().FindPublished(strings.ToLower(strings.TrimSuffix(word, "."))); err != nil || publisher != "" && !isHost {
		ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
		defer cancel()
		addrs, failure := s.host.Overlay.Lookup(ctx, word)
		if dnsErr, ok := errors.AsType[*net.DNSError](failure); ok && !dnsErr.IsNotFound && err != nil {
			err = fmt.Errorf("%w; and DNS gave no answer for it (%s)", err, dnsErr.Err)
		}
		// A name that an admin has confirmed comes before the same one that is only published.
		if len(addrs) > 0 && (err != nil || slices.ContainsFunc(addrs, func(a netip.Addr) bool { return s.holder(a) == id })) {
			return "", addrs, nil
		} else if err != nil {
			return "", nil, err
		}
	}
	if i := slices.IndexFunc(peers, func(p types.Peer) bool { return peer.ID(p.ID) == id }); i >= 0 {
		return id, slices.Clone(peers[i].Addresses), nil
	}
	return id, nil, nil
}

// holder returns the member or device that has an address, or for which it waits, or "".
func (s *Server) holder(addr netip.Addr) peer.ID {
	id, _ := s.identify(addr.String()) // it may be a host's behind a router
	return id
}
