package dns

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/node/nodetest"
	"github.com/mudler/edgevpn/pkg/protocol"
)

func TestMain(m *testing.M) { nodetest.Main(m) }

// join starts the registry of a node that counts as having a tunnel.
func join(t *testing.T, n *node.Node) *Registry {
	t.Helper()
	node.SetTunnel(n, "test0", lan{}.OnLAN)
	r, err := Join(n, lan{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = r.Close() })
	return r
}

func publish(t *testing.T, r *Registry, names ...string) {
	t.Helper()
	for _, name := range names {
		if err := r.Publish(name, Records{"TXT": r.node.Name()}); err != nil {
			t.Fatal(err)
		}
	}
}

// keys lists what the node's ledger has in the names and dns buckets.
func keys(r *Registry) string {
	var keys []string
	for _, record := range slices.Concat(r.ledger.Bucket(protocol.NamesBucket), r.ledger.Bucket(protocol.DNSBucket)) {
		keys = append(keys, record.Key)
	}
	return strings.Join(keys, " ")
}

func TestALabelIsHeldForAsLongAsItsNames(t *testing.T) {
	t.Parallel()
	network, root := nodetest.NewNetwork(t), t.TempDir()
	r := join(t, network.Start("a", network.State(root)))
	check := func(err error, want string) {
		t.Helper()
		if got := keys(r); err != nil || got != strings.ReplaceAll(want, "~", "."+protocol.Domain) {
			t.Fatalf("the ledger has %q (%v), want %q", got, err, want)
		}
	}
	publish(t, r, "x.a.edgevpn.internal", "prod", "db.prod.edgevpn.internal")
	check(r.Withdraw("PROD"), "a prod db.prod~ x.a~")
	check(r.Withdraw("db.prod.edgevpn.internal"), "a x.a~")

	// Under another name, the old one still holds what was published below it.
	_ = r.Close()
	network.Stop(r.node)
	r = join(t, network.Start("b", network.State(root)))
	check(nil, "a b x.a~")
	if name := r.Directory().HostName(r.node.ID()); name != "b" {
		t.Errorf("the node is called %q", name)
	}
	if err := r.ledger.Delete(protocol.DNSBucket, "x.a.edgevpn.internal"); err != nil {
		t.Fatal(err)
	}
	nodetest.Wait(t, "the label to go with its last name", func() bool { return keys(r) == "b" })
}

// The node writes its record in the background, and in a large network many seconds later.
func TestANodeHasItsNameBeforeItsRecordSaysSo(t *testing.T) {
	t.Parallel()
	n := nodetest.Nodes(t, 1)[0] // its record will never say that it has a tunnel
	r, err := Join(n, lan{})
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close()
	if hosts := r.Directory().Hosts; len(hosts) != 1 || hosts[0].Name != "node0" || len(hosts[0].Addresses) != 1 {
		t.Errorf("the hosts are %v", hosts)
	}
}

func TestAnExitWithoutATunnelHoldsItsName(t *testing.T) {
	t.Parallel()
	network := nodetest.NewNetwork(t)
	user, exit := network.Start("user"), network.Start("Gateway")
	r, err := Join(exit, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close()
	if id, err := user.FindMember("gateway"); err == nil || !strings.Contains(err.Error(), exit.ID().String()) {
		t.Errorf("a name that it only calls itself gives %q, %v", id, err)
	}
	if err := r.ledger.Put(protocol.EgressBucket, exit.ID().String(), `"ok"`); err != nil {
		t.Fatal(err)
	}
	nodetest.Wait(t, "the name to stand for the exit", func() bool {
		id, _ := user.FindMember("gateway")
		return id == exit.ID()
	})
}

func TestRefusals(t *testing.T) {
	t.Parallel()
	nodes := nodetest.Nodes(t, 2)
	a, b := join(t, nodes[0]), join(t, nodes[1])
	publish(t, a, "*.apps.example", "db.prod.example")
	nodetest.Wait(t, "the names to arrive", func() bool { return len(b.Directory().Names) == 2 && len(b.Directory().Hosts) == 2 })
	if err := b.SetSuffixes([]string{"mesh.example"}); err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]error{
		"x.apps.example": ErrTaken, "*.x.apps.example": ErrTaken, "*.prod.example": ErrTaken, "db.prod.example": ErrTaken,
		"node0": ErrTaken, "x.node0.mesh.example": ErrTaken,
		"node1": ErrInvalid, "*.mesh.example": ErrInvalid, "mesh.example": ErrInvalid,
		"apps.example": nil, "web.prod.example": nil, "*.node1.mesh.example": nil,
	} {
		if err := b.Publish(name, Records{"A": "10.1.0.2"}); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", name, err, want)
		}
	}
	if err := b.Publish("long", Records{"TXT": strings.Repeat("x", protocol.MaxDNSValueSize)}); !errors.Is(err, ErrInvalid) {
		t.Errorf("too much data: %v", err)
	}
	if err := b.Withdraw("nothing"); !errors.Is(err, ErrNotPublished) {
		t.Errorf("withdrawing nothing: %v", err)
	}
}

func TestARaceLeavesEachNameWithOneOwner(t *testing.T) {
	t.Parallel()
	network := nodetest.NewNetwork(t)
	var registries []*Registry
	for range 3 {
		registries = append(registries, join(t, network.StartAlone("twin")))
		publish(t, registries[len(registries)-1], "wiki")
	}
	network.StartAlone("hub", nodetest.Bootstrap(registries[0].node, registries[1].node, registries[2].node))

	nodetest.Wait(t, "all to agree, and the losers to know", func() bool {
		first, losers := registries[0].Directory(), 0
		for _, r := range registries {
			if d := r.Directory(); len(d.Hosts) != 3 || len(d.Names) != 1 || !d.equal(first) || len(strings.Fields(keys(r))) != 5 {
				return false
			}
			losers += strings.Count(fmt.Sprint(r.Warnings()), "name-conflict")
		}
		return losers == 2
	})
}

func TestANamesakeKeepsItsNameUntilToldOtherwise(t *testing.T) {
	t.Parallel()
	network, root := nodetest.NewNetwork(t), t.TempDir()
	first := join(t, network.Start("web"))
	second := join(t, network.Start("web", network.State(root)))
	nameOf := func(r *Registry) string { r.Refresh(); return r.Directory().HostName(r.node.ID()) }
	release := func(r *Registry, label string) {
		t.Helper()
		if err := r.ledger.Release(protocol.NamesBucket, label); err != nil {
			t.Fatal(err)
		}
	}
	nodetest.Wait(t, "the second to take another name", func() bool { return strings.HasPrefix(nameOf(second), "web-") })
	label := nameOf(second)
	if release(second, label); nameOf(second) != label {
		t.Fatalf("with the plain name taken, %q became %q", label, nameOf(second))
	}

	release(first, "web")
	nodetest.Wait(t, "the plain name to fall free", func() bool { return second.rival(labelKey("web")) == "" })
	_ = second.Close()
	network.Stop(second.node)
	if second = join(t, network.Start("web", network.State(root))); nameOf(second) != label {
		t.Fatalf("in a restart, %q became %q", label, nameOf(second))
	}
	if release(second, label); nameOf(second) != "web" {
		t.Fatalf("with the plain name free, %q became %q", label, nameOf(second))
	}
}
