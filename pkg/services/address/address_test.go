package address_test

import (
	"errors"
	"net/netip"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/mudler/edgevpn/pkg/health"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/node/nodetest"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services/address"
)

// device refuses every address while it is broken.
type device struct{ broken atomic.Bool }

func (*device) Interface() string { return "test0" }

func (d *device) SetAddress(netip.Prefix) error {
	if d.broken.Load() {
		return errors.New("the device is broken")
	}
	return nil
}

func TestMain(m *testing.M) { nodetest.Main(m) }

func start(t *testing.T, n *node.Node, d *device, c address.Config, lans ...address.LAN) *address.Service {
	t.Helper()
	c.LANs = func(string) (address.LANs, error) { return lans, nil }
	s, err := address.Start(n, d, c)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func waitWithin(t *testing.T, s *address.Service, subnet string) netip.Addr {
	t.Helper()
	nodetest.Wait(t, "an address in "+subnet, func() bool { return netip.MustParsePrefix(subnet).Contains(s.Address().Addr()) })
	return s.Address().Addr()
}

func warns(s *address.Service, code string) bool {
	return slices.ContainsFunc(s.Warnings(), func(w health.Warning) bool { return w.Code == code })
}

func TestNodesShareOutASubnetWithNoneToSpare(t *testing.T) {
	t.Parallel()
	var services []*address.Service
	for _, n := range nodetest.Nodes(t, 6) {
		services = append(services, start(t, n, new(device), address.Config{Subnet: netip.MustParsePrefix("10.9.0.1/29")}))
	}
	nodetest.Wait(t, "six distinct addresses", func() bool {
		taken := map[netip.Prefix]bool{{}: true}
		for _, s := range services {
			taken[s.Address()] = true
		}
		return len(taken) == 7
	})
}

func TestAFixedAddressNeedsNoSubnet(t *testing.T) {
	t.Parallel()
	const alone = "10.9.0.0/32"
	waitWithin(t, start(t, nodetest.Nodes(t, 1)[0], new(device), address.Config{Fixed: netip.MustParsePrefix(alone)}), alone)
}

func TestAnAddressAvoidsALANInsideTheSubnet(t *testing.T) {
	t.Parallel()
	lan := address.LAN{Prefix: netip.MustParsePrefix("10.9.0.128/25"), Interface: "eth0"}
	s := start(t, nodetest.Nodes(t, 1)[0], new(device), address.Config{Subnet: netip.MustParsePrefix("10.9.0.200/24")}, lan)
	waitWithin(t, s, "10.9.0.0/25")
	if !warns(s, "subnet-overlap") || s.Subnet().IsValid() || !s.OnLAN(netip.MustParseAddr("10.9.0.200")) || s.OnLAN(s.Address().Addr()) {
		t.Errorf("subnet %v, warnings %v", s.Subnet(), s.Warnings())
	}
}

func TestAnAddressMovesWhenToldTo(t *testing.T) {
	t.Parallel()
	n, d := nodetest.Nodes(t, 1)[0], new(device)
	s := start(t, n, d, address.Config{Inherited: netip.MustParsePrefix("10.3.0.9/24")})
	if got := s.Address().String(); got != "10.3.0.9/24" {
		t.Fatalf("started with %s", got)
	}

	if err := nodetest.Ledger(n).Release(protocol.MachinesBucket, "10.3.0.9"); err != nil {
		t.Fatal(err)
	}
	nodetest.Wait(t, "another address", func() bool { return waitWithin(t, s, "10.3.0.0/24").String() != "10.3.0.9" })

	d.broken.Store(true)
	if err := s.SetSubnet(netip.MustParsePrefix("10.4.0.0/16")); err != nil {
		t.Fatal(err)
	}
	nodetest.Wait(t, "a warning", func() bool { return warns(s, "address-failed") })
	d.broken.Store(false)
	moved := waitWithin(t, s, "10.4.0.0/16")
	if held := nodetest.Ledger(n).Bucket(protocol.MachinesBucket); len(held) != 1 || held[0].Key != moved.String() || len(s.Warnings()) > 0 {
		t.Errorf("at %v it holds %v, and warns %v", moved, held, s.Warnings())
	}
}

func TestMembersInAnotherSubnetAreNamed(t *testing.T) {
	t.Parallel()
	nodes := nodetest.Nodes(t, 2)
	a := start(t, nodes[0], new(device), address.Config{Fixed: netip.MustParsePrefix("10.1.0.1/24")})
	start(t, nodes[1], new(device), address.Config{Fixed: netip.MustParsePrefix("10.2.0.1/24")})
	nodetest.Wait(t, "a warning", func() bool { return warns(a, "subnet-mismatch") })
}
