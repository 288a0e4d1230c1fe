package policy

import (
	"fmt"
	"net/netip"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"go.yaml.in/yaml/v3"

	"github.com/mudler/edgevpn/pkg/protocol"
)

// The leases that a policy may set.
const (
	MinLease = 10 * time.Second
	MaxLease = 24 * time.Hour
)

func (p *parser) grants(n *yaml.Node) {
	f := p.fields(n, "addresses", "names", "services", "files", "routes", "exits", "zones", "buckets", "publish", "gateways")
	g := &p.policy.Grants
	g.Owners, g.Routes, g.Zones = map[LedgerKey]peer.ID{}, map[netip.Prefix]Group{}, map[string]Group{}
	asWritten := func(key string) (string, error) { return key, nil }
	p.owners(f["addresses"], protocol.MachinesBucket, p.address)
	p.owners(f["names"], protocol.NamesBucket, func(key string) (string, error) {
		label := strings.TrimSuffix(canonicalDomain(key), "."+protocol.Domain)
		return label, protocol.CheckHostLabel(label)
	})
	p.owners(f["services"], protocol.ServicesBucket, asWritten)
	p.owners(f["files"], protocol.FilesBucket, asWritten)
	p.pairs(f["routes"], func(key string, at, value *yaml.Node) {
		network, isNetwork := parseNetwork(key)
		if !isNetwork {
			p.fail(at, "%q is no network: write one such as 192.168.1.0/24", key)
		}
		p.check(at, checkNetwork(network))
		p.check(at, grantOnce(g.Routes, network, p.group(value), key))
	})
	p.pairs(f["zones"], func(key string, at, value *yaml.Node) {
		zone, err := parseDomain(key)
		p.check(at, err)
		p.check(at, grantOnce(g.Zones, zone, p.group(value), key))
	})
	p.writeGrants(f["buckets"], f["publish"])
	p.gateways(f["gateways"])
	if f["exits"] != nil {
		g.Exits = new(p.group(f["exits"]))
	}
}

func grantOnce[K comparable, V any](grants map[K]V, key K, to V, written string) error {
	if _, granted := grants[key]; granted {
		return fmt.Errorf("%q is granted twice: remove one", written)
	}
	grants[key] = to
	return nil
}

// owners reads the grants of one bucket's keys, each to one member.
func (p *parser) owners(n *yaml.Node, bucket string, parseKey func(string) (string, error)) {
	members := &namer{resolve: p.resolve, resolved: p.resolved, bound: p.bound}
	p.pairs(n, func(written string, at, value *yaml.Node) {
		key, err := parseKey(written)
		p.check(at, err)
		p.word(value, func(word string) error {
			owner, err := members.member(word)
			if err != nil {
				return err
			}
			return grantOnce(p.policy.Grants.Owners, LedgerKey{bucket, key}, owner, written)
		})
	})
}

func (p *parser) address(key string) (string, error) {
	a, err := netip.ParseAddr(key)
	if err != nil || !a.IsGlobalUnicast() || a.Zone() != "" {
		return "", fmt.Errorf("%q is no address of a member: write one such as `10.1.0.5: NAME`", key)
	}
	a = a.Unmap()
	if subnet := p.policy.Settings.Subnet; subnet.IsValid() && a.Is4() && (!subnet.Contains(a.Prev()) || !subnet.Contains(a.Next())) {
		return "", fmt.Errorf("%s is no host of the subnet %s: change one of the two", a, subnet)
	}
	return a.String(), nil
}

func parseDomain(word string) (string, error) {
	domain := canonicalDomain(word)
	for label := range strings.SplitSeq(domain, ".") {
		if err := protocol.CheckHostLabel(label); err != nil {
			return "", fmt.Errorf("%q is no domain: %w", word, err)
		}
	}
	if len(domain) > protocol.MaxNameLength {
		return "", fmt.Errorf("a domain may have at most %d characters", protocol.MaxNameLength)
	}
	return domain, nil
}

func (p *parser) settings(n *yaml.Node) {
	f := p.fields(n, "subnet", "lease", "dns")
	s := &p.policy.Settings
	p.word(f["subnet"], func(word string) error {
		s.Subnet, _ = netip.ParsePrefix(word)
		if a := s.Subnet.Addr(); !a.Is4() || !a.IsGlobalUnicast() || a.As4()[0] == 0 || s.Subnet.Bits() < 8 || s.Subnet.Bits() > 30 {
			return fmt.Errorf("%q is no subnet for members: write an IPv4 network from /8 to /30, such as 10.1.0.0/24", word)
		}
		s.Subnet = s.Subnet.Masked()
		return nil
	})
	p.word(f["lease"], func(word string) error {
		spelled := strings.ToLower(strings.ReplaceAll(word, " ", ""))
		if strings.Trim(spelled, "0123456789") == "" {
			spelled += "s"
		}
		if s.Lease, _ = time.ParseDuration(spelled); s.Lease < MinLease || s.Lease > MaxLease {
			return fmt.Errorf("%q is no lease: write a time from %s to %s, such as 90s or 5m", word, MinLease, MaxLease)
		}
		return nil
	})
	dns := p.fields(f["dns"], "suffixes", "upstreams")
	p.words(dns["suffixes"], func(word string) error {
		suffix, err := parseDomain(word)
		s.Suffixes = append(s.Suffixes, suffix)
		return err
	})
	p.words(dns["upstreams"], func(word string) error {
		server, err := netip.ParseAddrPort(word)
		if a, bare := netip.ParseAddr(word); bare == nil {
			server = netip.AddrPortFrom(a, 53)
		} else if err != nil {
			return fmt.Errorf("%q is no DNS server: write an address, such as 10.1.0.53 or 10.1.0.53:8053", word)
		}
		s.Upstreams = append(s.Upstreams, server)
		return nil
	})
}
