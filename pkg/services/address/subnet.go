package address

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/internal/iprange"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// DefaultBits is the length of an IPv4 prefix that is given without one.
const DefaultBits = 24

// defaultSubnets are what a node with no subnet and no members uses: the first
// that its host has no other use for.
func defaultSubnets() []netip.Prefix {
	return []netip.Prefix{
		netip.MustParsePrefix("10.1.0.0/24"),
		netip.MustParsePrefix("172.29.1.0/24"),
		netip.MustParsePrefix("192.168.229.0/24"),
	}
}

// CheckSubnet reports why automatic addresses cannot be taken from p.
func CheckSubnet(p netip.Prefix) error {
	switch {
	case !p.Addr().Is4():
		return errors.New("automatic addresses are IPv4; every node has an IPv6 address already")
	case p.Bits() < 8 || p.Bits() > 30:
		return errors.New("the prefix length must be from 8 to 30")
	case !p.Addr().IsGlobalUnicast() || p.Addr().As4()[0] == 0:
		return errors.New("that range is reserved for other uses")
	}
	return nil
}

// CheckAddress reports why p cannot be a node's address and subnet.
func CheckAddress(p netip.Prefix) error {
	if a := p.Addr(); a.Is6() {
		if !a.IsGlobalUnicast() || a.Is4In6() || p.Bits() < 8 || p.Bits() > 127 {
			return errors.New("an IPv6 address must be unicast, with a prefix length from 8 to 127")
		}
		return nil
	}
	if err := CheckSubnet(p); err != nil {
		return err
	}
	if !isHost(p.Masked(), p.Addr()) {
		return fmt.Errorf("the first and last address of %s belong to no host", p.Masked())
	}
	return nil
}

// isHost reports whether a lies in an IPv4 subnet and is neither its network
// nor its broadcast address.
func isHost(subnet netip.Prefix, a netip.Addr) bool {
	return subnet.Contains(a.Prev()) && subnet.Contains(a.Next())
}

// member is one entry of the machines bucket.
type member struct {
	owner  peer.ID
	subnet netip.Prefix // zero if it names none that holds its address
	live   bool
	holds  bool // it is live, or the address waits for it
}

// members is the machines bucket, by address.
type members map[netip.Addr]member

func (s *Service) readMembers() members { return s.readMembersWith(&s.machines) }

func (s *Service) readMembersWith(decoder *blockchain.Decoder[protocol.Machine]) members {
	all := members{}
	for r, machine := range decoder.All(s.ledger.Bucket(machines)) {
		a, err := netip.ParseAddr(r.Key)
		if err != nil {
			continue
		}
		m := member{owner: r.Owner, live: s.ledger.IsOwnerLive(r.Owner), holds: s.ledger.Holds(r)}
		if machine != nil && machine.Device != "" {
			m.owner = machine.Device.Or(r.Owner)
		} else if machine != nil {
			// EdgeVPN 0.35 publishes no subnet, and its leases are all /24.
			stated := cmp.Or(machine.Subnet, netip.PrefixFrom(a, DefaultBits).String())
			if p, err := netip.ParsePrefix(stated); err == nil && p.Contains(a) {
				m.subnet = p.Masked()
			}
		}
		all[a] = m
	}
	return all
}

// commonSubnet returns the subnet that most live members use, if any but self
// uses one. Every node counts alike, so nodes that follow it end up together.
//
// Only private ranges count: a member must not be able to make a newcomer
// route a piece of the Internet into the tunnel.
func (ms members) commonSubnet(self peer.ID) (netip.Prefix, bool) {
	users := map[netip.Prefix]map[peer.ID]bool{}
	others := false
	for _, m := range ms {
		if !m.live || CheckSubnet(m.subnet) != nil || !iprange.IsPrivate(m.subnet) {
			continue
		}
		if users[m.subnet] == nil {
			users[m.subnet] = map[peer.ID]bool{}
		}
		users[m.subnet][m.owner] = true
		others = others || m.owner != self
	}
	if !others {
		return netip.Prefix{}, false
	}
	// In a tie, a subnet that somebody asked for beats a default, and a later
	// default, which somebody's LAN made necessary, beats an earlier one.
	defaults := defaultSubnets()
	intent := func(p netip.Prefix) int {
		if i := slices.Index(defaults, p); i >= 0 {
			return i
		}
		return len(defaults)
	}
	return slices.MaxFunc(slices.Collect(maps.Keys(users)), func(a, b netip.Prefix) int {
		return cmp.Or(cmp.Compare(len(users[a]), len(users[b])), cmp.Compare(intent(a), intent(b)), b.Compare(a))
	}), true
}

// outside counts the addresses of live members that subnet does not reach.
func (ms members) outside(subnet netip.Prefix) int {
	n := 0
	for a, m := range ms {
		if m.live && a.Is4() == subnet.Addr().Is4() && !subnet.Contains(a) {
			n++
		}
	}
	return n
}

// pick returns the address in subnet that self should claim: the first free
// one from where its key hashes to. An address that a dead member has, or has
// vacated, is the last resort, since that member may return and people still know
// it by that address. It reports false if the subnet is full.
func (ms members) pick(subnet netip.Prefix, self peer.ID, avoid, vacated func(netip.Addr) bool) (netip.Addr, bool) {
	base := binary.BigEndian.Uint32(subnet.Addr().AsSlice())
	hosts := uint32(1)<<(32-subnet.Bits()) - 2
	// People count fixed addresses from 1, so the search starts above those.
	low := hosts / 8
	sum := sha256.Sum256([]byte(self))
	start := low + binary.BigEndian.Uint32(sum[:])%(hosts-low)

	var abandoned netip.Addr
	for i := range hosts {
		var raw [4]byte
		binary.BigEndian.PutUint32(raw[:], base+1+(start+i)%hosts)
		a := netip.AddrFrom4(raw)
		switch m, taken := ms[a]; {
		case m.holds || avoid(a):
		case !taken && !vacated(a):
			return a, true
		case !abandoned.IsValid():
			abandoned = a
		}
	}
	return abandoned, abandoned.IsValid()
}
