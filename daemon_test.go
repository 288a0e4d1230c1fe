package edgevpn_test

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn"
	"github.com/mudler/edgevpn/internal/daemontest"
	"github.com/mudler/edgevpn/pkg/config/token"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/node/nodetest"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services/userspace"
	"github.com/mudler/edgevpn/pkg/trust"
	"github.com/mudler/edgevpn/pkg/trust/policy"
	"github.com/mudler/edgevpn/pkg/trust/recovery"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

func TestMain(m *testing.M) { nodetest.Main(m) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// bareNode starts a node that has no daemon around it.
func bareNode(t *testing.T, network token.Network) *node.Node {
	nodes := nodetest.NewNetwork(t)
	nodes.Token = network
	return nodes.StartAlone("bare")
}

// founder is the first admin of a managed network.
type founder struct {
	*edgevpn.Daemon
	t *testing.T
}

func found(t *testing.T) founder {
	c := daemontest.Config(t, token.Network{}, "admin")
	var err error
	c.Token, _, err = trust.Create(c.StateDir, recovery.New())
	check(t, err)
	return founder{daemontest.Start(t, c), t}
}

func (f founder) declare(sign func(roster.Admin) (*roster.Statement, error)) *roster.Statement {
	f.t.Helper()
	directory, err := f.Node().Trust().Directory()
	check(f.t, err)
	admin, err := directory.Roster().Admin(f.Node().State().Identity(), time.Now())
	check(f.t, err)
	s, err := sign(admin)
	check(f.t, err)
	check(f.t, f.Node().Trust().Submit(s.Text()))
	return s
}

func (f founder) invite(tags ...string) (invite token.Network, s *roster.Statement) {
	s = f.declare(func(admin roster.Admin) (s *roster.Statement, err error) {
		terms := trust.InviteTerms{Uses: 1, Tags: tags, Expires: time.Now().Add(time.Hour), Peers: f.Node().ListenAddrs()}
		invite, s, err = trust.NewInvite(admin, f.Node().Network(), terms)
		return s, err
	})
	return invite, s
}

func TestAListenerKnowsWhoCalls(t *testing.T) {
	t.Parallel()
	admin := found(t)
	invite, _ := admin.invite("dev")
	laptop := daemontest.Start(t, daemontest.Config(t, invite, "laptop"))
	listener, err := admin.Listen("tcp", ":80")
	check(t, err)
	var conn net.Conn
	nodetest.Wait(t, "a connection by name", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		conn, err = laptop.Dial(ctx, "tcp", "admin:80")
		return err == nil && admin.Names().Directory().HostName(laptop.Node().ID()) != ""
	})
	defer conn.Close()
	accepted, err := listener.Accept()
	check(t, err)
	defer accepted.Close()
	caller, err := admin.WhoIs(accepted.RemoteAddr().String())
	if err != nil || caller.ID != laptop.Node().ID() || caller.Name != "laptop" || !slices.Equal(caller.Tags, []string{"dev"}) {
		t.Errorf("the caller is %+v, %v", caller, err)
	}
	for _, stranger := range []string{"127.0.0.1:80", "10.200.0.1", "laptop", ""} {
		if member, err := admin.WhoIs(stranger); err == nil {
			t.Errorf("%q is taken for %+v", stranger, member)
		}
	}

	check(t, admin.Close())
	if _, err := listener.Accept(); !errors.Is(err, net.ErrClosed) || !errors.Is(admin.Reconfigure(edgevpn.Config{}), net.ErrClosed) {
		t.Errorf("a closed daemon's listener gives %v, or it can be reconfigured", err)
	}
}

func TestARefusedInviteIsAnError(t *testing.T) {
	t.Parallel()
	admin := found(t)
	invite, s := admin.invite()
	admin.declare(func(a roster.Admin) (*roster.Statement, error) { return a.Withdraw(s.ID()) })

	d := daemontest.Start(t, daemontest.Config(t, invite, "late"))
	joined, err := userspace.Join(bareNode(t, invite), userspace.Config{})
	check(t, err)
	defer joined.Close()
	accept := func(l net.Listener, err error) error {
		if err == nil {
			defer time.AfterFunc(nodetest.Patience, func() { l.Close() }).Stop()
			_, err = l.Accept()
		}
		return err
	}
	acceptErr, joinedAcceptErr := accept(d.Listen("tcp", ":80")), accept(joined.Listen("tcp", ":80"))
	_, dialErr := d.Dial(t.Context(), "tcp", "admin:80")
	for from, err := range map[string]error{
		"Accept": acceptErr, "Dial": dialErr, "Err": d.Err(), "Close": d.Close(), "Join's Accept": joinedAcceptErr, "Join's Err": joined.Err(),
	} {
		if err == nil || !strings.Contains(err.Error(), roster.ErrWithdrawn.Error()) {
			t.Errorf("%s gives %v", from, err)
		}
	}
}

func TestJoinFollowsThePolicysSettings(t *testing.T) {
	t.Parallel()
	admin := found(t)
	invite, _ := admin.invite()
	joined, err := userspace.Join(bareNode(t, invite), userspace.Config{})
	check(t, err)
	defer joined.Close()
	admin.declare(func(a roster.Admin) (*roster.Statement, error) {
		return a.Apply(admin.Node().ID(), "rules: []\nsettings: {subnet: 10.7.0.0/24, dns: {suffixes: [office.example]}}\n", nil)
	})
	subnet := netip.MustParsePrefix("10.7.0.0/24")
	nodetest.Wait(t, "the policy's subnet and suffix", func() bool {
		named, _ := joined.Names.Directory().Addresses("admin.office.example")
		return slices.ContainsFunc(joined.Addresses(), subnet.Contains) && slices.ContainsFunc(named, subnet.Contains)
	})
}

func TestReconfigureChangesAllOrNothing(t *testing.T) {
	t.Parallel()
	c := daemontest.Config(t, token.Generate(token.DefaultInterval), "a")
	d := daemontest.Start(t, c)
	want := func(egress bool, code, message string) {
		t.Helper()
		var found []string
		for _, w := range d.Status().Warnings {
			if strings.HasPrefix(w.Code, "re") {
				found = append(found, w.Code+": "+w.Message)
			}
		}
		got := strings.Join(found, "\n")
		if !strings.HasPrefix(got, code) || !strings.Contains(got, message) || code == "" && got != "" {
			t.Errorf("the warnings are %q, want %s with %q", got, code, message)
		}
		nodetest.Wait(t, "the offer to be as configured", func() bool {
			return len(nodetest.Ledger(d.Node()).Live(protocol.EgressBucket)) > 0 == egress
		})
	}

	next := c
	next.Egress.Enabled, next.Tunnel.MTU, next.Name, next.Compat035.Off = true, 1300, "b", true
	check(t, d.Reconfigure(next))
	want(true, "restart-needed", "change --compat-035, --mtu, --name")

	taken, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	check(t, err)
	defer taken.Close()
	next = c // which turns egress off before it comes to the proxy
	next.Gateway.Proxy = netip.MustParseAddrPort(taken.Addr().String())
	if d.Reconfigure(next) == nil {
		t.Error("a port in use is no error")
	}
	want(true, "reload-failed", "cannot serve the proxy")

	c.Gateway.Forwards = []userspace.Forward{{Port: 80, Local: 1}}
	check(t, d.Reconfigure(c))
	want(false, "", "")
	c.Gateway.Forwards[0].Port = 81
	check(t, d.Reconfigure(c))
	listener, err := d.Listen("tcp", ":80")
	if err != nil {
		t.Fatalf("a list that was edited in place has no effect: %v", err)
	}
	listener.Close()
}

func TestTheProxyOutlastsAReloadThatChangesTheMode(t *testing.T) {
	t.Parallel()
	free, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	check(t, free.Close())
	c := daemontest.Config(t, token.Generate(token.DefaultInterval), "a")
	c.Gateway.Proxy = netip.MustParseAddrPort(free.Addr().String())
	d := daemontest.Start(t, c)
	c.Mode, c.Gateway = edgevpn.Kernel, userspace.Gateway{} // as when --userspace is dropped
	check(t, d.Reconfigure(c))
	conn, err := net.Dial("tcp", free.Addr().String())
	check(t, err)
	conn.Close()
}

func TestUnsafeSettingsAreRefused(t *testing.T) {
	t.Parallel()
	for want, spoil := range map[string]func(*edgevpn.Config){
		"there is no token":  func(c *edgevpn.Config) { c.Token = token.Network{} },
		"there is no mode":   func(c *edgevpn.Config) { c.Mode = 9 },
		"need a tunnel":      func(c *edgevpn.Config) { c.Mode, c.Routes.Exit = edgevpn.Relay, "office" },
		"--dns-client":       func(c *edgevpn.Config) { c.DNS.Clients = []netip.Prefix{netip.MustParsePrefix("0.0.0.0/0")} },
		"--api-token is eas": func(c *edgevpn.Config) { c.API = edgevpn.API{Enabled: true, Token: "short"} },
		"act as this member": func(c *edgevpn.Config) { c.Gateway.Proxy = netip.MustParseAddrPort("0.0.0.0:1080") },
		"password is easy":   func(c *edgevpn.Config) { c.Gateway.Password = "short" },
		"--allow-peers":      func(c *edgevpn.Config) { c.Access.AllowPeers = []peer.ID{} },
		"--allow-inbound":    func(c *edgevpn.Config) { c.Access.Inbound = []policy.Rule{} },
		"--ownership-ttl":    func(c *edgevpn.Config) { c.Ledger.Lease = time.Second },
	} {
		c := daemontest.Config(t, token.Generate(token.DefaultInterval), "a")
		spoil(&c)
		if err := c.Validate(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		} else if _, startErr := edgevpn.Start(t.Context(), c); startErr == nil || startErr.Error() != err.Error() {
			t.Errorf("Start gives %v, want %v", startErr, err)
		}
	}
}
