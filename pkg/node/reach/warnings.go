package reach

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"syscall"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/sec"

	"github.com/mudler/edgevpn/pkg/health"
	"github.com/mudler/edgevpn/pkg/node/link"
)

// The codes of the warnings about connectivity.
const (
	WarnNoPeers           = "no-peers"
	WarnBootstrap         = "bootstrap-unreachable"
	WarnWrongToken        = "wrong-token"
	WarnDuplicateIdentity = "duplicate-identity"
	WarnClockSkew         = "clock-skew"
	WarnUDPBlocked        = "udp-blocked"
	WarnLimitedRelay      = "limited-relay"
)

const (
	// A fault is named once it has lasted this long, so that an ordinary start shows none.
	aloneGrace, bootstrapGrace = 10 * time.Second, 3 * time.Second
	// maxSkew is well inside a rendezvous window, and well beyond any network's delay.
	maxSkew = 2 * time.Minute
)

// Warnings returns what is wrong with the node's connectivity now.
func (r *Reach) Warnings() (warnings []health.Warning) {
	warn := func(code, message string) {
		if message != "" {
			warnings = append(warnings, health.Warning{Code: code, Message: message})
		}
	}
	links, contacts := r.links.Links(), r.addressBook.all()
	duplicates := r.links.Duplicates()
	warn(WarnDuplicateIdentity, describeDuplicates(duplicates))
	for _, p := range r.links.DuplicatedPeers() {
		warn(WarnDuplicateIdentity, fmt.Sprintf("two running nodes have the identity of %s, and only the first is served: "+
			"stop the copy and run `edgevpn identity reset` on it", nameOf(p, contacts)))
	}
	warn(WarnClockSkew, describeSkew(links, contacts))
	unreachable, foreign := r.describeBootstrap(contacts)
	warn(WarnWrongToken, foreign)
	warn(WarnBootstrap, unreachable)
	if since := r.aloneSince.Load(); since != nil && time.Since(*since) > aloneGrace && len(duplicates) == 0 {
		warn(WarnNoPeers, r.describeLoneliness(contacts))
	}
	if r.udpFails() {
		warn(WarnUDPBlocked, fmt.Sprintf("no member can be reached by UDP, so traffic takes TCP, which is slower: "+
			"let UDP out from port %d here, and in at the other members", r.socket.Port()))
	}
	r.upgrades.mu.Lock()
	defer r.upgrades.mu.Unlock()
	for _, l := range links {
		if u := r.upgrades.byPeer[l.Peer]; l.Limited && u != nil && u.failures > 1 {
			warn(WarnLimitedRelay, fmt.Sprintf("%s is reached only through a public relay, which carries very little: "+
				"run a member with a public address or a forwarded port (`edgevpn start`)", nameOf(l.Peer, contacts)))
			break
		}
	}
	return warnings
}

// nameOf quotes a name, since its owner chose it.
func nameOf(p peer.ID, contacts map[peer.ID]contact) string {
	if name := contacts[p].Name; name != "" {
		return fmt.Sprintf("%q", name)
	}
	return p.String()
}

func describeDuplicates(duplicates []link.Duplicate) string {
	if len(duplicates) == 0 {
		return ""
	}
	where := ""
	if i := slices.IndexFunc(duplicates, func(t link.Duplicate) bool { return t.Address.IsValid() }); i >= 0 {
		where = " at " + duplicates[i].Address.String()
	}
	return "another running node" + where + " has this node's identity, as after a copy of the state directory: " +
		"stop one of the two and run `edgevpn identity reset` on it"
}

// clockOffset returns how far our clock is ahead of the median peer's.
func clockOffset(links []link.Info) time.Duration {
	if len(links) == 0 {
		return 0
	}
	offsets := make([]time.Duration, len(links))
	for i, l := range links {
		offsets[i] = l.ClockOffset
	}
	slices.Sort(offsets)
	// Of the middle two the smaller counts, so that one of two peers cannot outvote us.
	low, high := offsets[(len(offsets)-1)/2], offsets[len(offsets)/2]
	if low.Abs() < high.Abs() {
		return low
	}
	return high
}

// ClockOffset returns how far this host's clock is ahead of most connected members'.
func (r *Reach) ClockOffset() time.Duration { return clockOffset(r.links.Links()) }

func describeSkew(links []link.Info, contacts map[peer.ID]contact) string {
	offset := clockOffset(links)
	switch {
	case offset.Abs() <= maxSkew:
		return ""
	case len(links) == 1:
		return fmt.Sprintf("this host's clock is %s that of %s: set the time on whichever is wrong, best by NTP",
			DescribeOffset(offset), nameOf(links[0].Peer, contacts))
	}
	return fmt.Sprintf("this host's clock is %s the other members': set the time, best by NTP", DescribeOffset(offset))
}

// DescribeOffset puts a clock offset in words, such as "3 days behind".
func DescribeOffset(offset time.Duration) string {
	const day, year = 24 * time.Hour, 8766 * time.Hour
	direction := "ahead of"
	if offset < 0 {
		direction = "behind"
	}
	switch size := offset.Abs(); {
	case size >= 2*year:
		return fmt.Sprintf("%d years %s", size/year, direction)
	case size >= 2*day:
		return fmt.Sprintf("%d days %s", size.Round(day)/day, direction)
	case size >= 2*time.Hour:
		return fmt.Sprintf("%d hours %s", size.Round(time.Hour)/time.Hour, direction)
	case size >= 2*time.Minute:
		return fmt.Sprintf("%d minutes %s", size.Round(time.Minute)/time.Minute, direction)
	default:
		return fmt.Sprintf("%s %s", size.Round(time.Millisecond), direction)
	}
}

// describeBootstrap speaks up when no bootstrap peer answers, and when one
// belongs to another network.
func (r *Reach) describeBootstrap(contacts map[peer.ID]contact) (unreachable, foreign string) {
	var failing []peer.ID
	working := false
	for _, p := range slices.Sorted(maps.Keys(contacts)) {
		switch c := contacts[p]; {
		case len(c.given) == 0:
		case errors.Is(c.err, link.ErrWrongToken):
			foreign = fmt.Sprintf("the bootstrap peer at %s holds another token: give both nodes the same one", c.given[0])
		case c.err == nil, errors.Is(c.err, link.ErrDuplicate), time.Since(c.firstTry) < bootstrapGrace:
			working = true
		default:
			failing = append(failing, p)
		}
	}
	if working || len(failing) == 0 {
		return "", foreign
	}
	if r.addressBook.public {
		return "the public DHT cannot be reached, so members beyond the LAN can be found only at remembered addresses: " +
			"check this host's Internet access and DNS, or name a member with --discovery-bootstrap-peers", foreign
	}
	c := contacts[failing[0]]
	return fmt.Sprintf("no bootstrap peer answers (%s: %s); the node keeps trying", c.given[0], describeFailure(c.err)), foreign
}

// describeFailure gives the cause of a failed dial, and the cure.
func describeFailure(err error) string {
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		return "the name does not resolve, so check it and this host's DNS"
	}
	switch {
	case errors.Is(err, link.ErrRefused):
		return "it does not admit this node, so ask its operator"
	case errors.As(err, new(sec.ErrPeerIDMismatch)):
		return "the node there has another ID, so copy its address from `edgevpn status` again"
	case errors.Is(err, syscall.ENETUNREACH):
		return "this host has no route to it, so check its network"
	}
	return "check that it runs, that its port is open, and that --discovery-bootstrap-peers is right"
}

func (r *Reach) describeLoneliness(contacts map[peer.ID]contact) string {
	known := 0
	for _, c := range contacts {
		if c.member {
			known++
		}
	}
	var advice string
	switch {
	case len(r.reachability.Load().host.Subnets) == 0:
		advice = "this host has no network address; connect it"
	case known > 0:
		advice = "none of the known members answers; check that one runs, and see `edgevpn netcheck`"
	case r.config.DHT == nil && len(r.config.Bootstrap) == 0:
		advice = "the DHT is off; start a node with the same token on this LAN, or name one with --discovery-bootstrap-peers"
		if r.config.MDNS == nil {
			advice = "the DHT and mDNS are off; name a member with --discovery-bootstrap-peers, or give one this node's address"
		}
	}
	return "no other member is connected: " + cmp.Or(advice, "start another node with the same token")
}

// Counters returns how often each notable thing has happened.
func (r *Reach) Counters() map[string]uint64 {
	counters := r.links.Counters()
	maps.Copy(counters, r.socket.Counters())
	counters["dht_rounds"], counters["dht_refreshes"] = r.rounds.Load(), r.refreshes.Load()
	return counters
}
