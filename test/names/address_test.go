package names_test

import (
	"fmt"
	"net/netip"
	"os"
	"strings"
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
)

// onDevice returns the IPv4 addresses that the kernel has on the tunnel.
func onDevice(d *lab.Daemon) string {
	fields := strings.Fields(d.Host.Run("ip", "-4", "-brief", "address", "show", "edgevpn0"))
	return strings.Join(fields[min(2, len(fields)):], " ")
}

func TestANodeTakesAnAddressAloneAndKeepsIt(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	lan := l.LAN()
	a := l.Host("a", lan).Start("--subnet", "10.77.0.0/20")
	first := a.IPv4()
	equal(t, "the device", onDevice(a), netip.PrefixFrom(first, 20))

	// A newcomer needs no flag to join that subnet.
	b := l.Host("b", lan).Start()
	subnet := netip.MustParsePrefix("10.77.0.0/20")
	b.WaitFor("an address in a's subnet", lab.Patience, func(s lab.Status) bool { return subnet.Contains(s.Self.IPv4()) })
	second := b.IPv4()
	a.Host.WaitPing(second, lab.Patience)

	a.Stop()
	b.Kill()
	for _, path := range b.StateFiles("*.db") {
		if err := os.Remove(path); err != nil {
			t.Fatal(err)
		}
	}
	equal(t, "b's address, alone and without its ledger", b.Start().Status().Self.IPv4().String(), second)
	equal(t, "a's address", a.Start().Status().Self.IPv4().String(), first)
	b.Host.WaitPing(first, lab.Patience)
}

func TestAFixedAddressHasOneOwner(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	lan, contested := l.LAN(), netip.MustParseAddr("10.1.0.1")
	owner := l.Host("owner", lan).Start("--address", "10.1.0.1/24", shortLease)
	witness := l.Host("witness", lan).Start("--address", "10.1.0.2/24", shortLease)
	waitEstablished(l, "machines", contested.String(), owner, witness)

	rival := l.Host("rival", lan).Start("--address", "10.1.0.1/24", shortLease)
	if message := rival.WaitWarning("address-conflict", lab.Patience); !strings.Contains(message, "10.1.0.1") {
		t.Errorf("the warning does not name the address: %s", message)
	}
	waitFor(t, l, lab.Patience, "the rival's device", "", func() string { return onDevice(rival) })
	refused(t, witness, "10.1.0.1", "ledger", "delete", "machines", "10.1.0.1")
	waitDig(t, l, witness, "NOERROR", "rival"+domain)
	equal(t, "the address's name", dig(witness, "-x", "10.1.0.1"), "owner"+domain+".")
	pings := owner.Host.Count("input", "icmp type echo-request")
	if witness.Host.WaitPing(contested, lab.Patience); pings() == 0 {
		t.Error("somebody other than the owner answered")
	}

	owner.Kill()
	waitFor(t, l, lease+slack, "the dead owner's name", "NXDOMAIN", func() string { return dig(witness, "owner"+domain) })
	waitDig(t, l, witness, "rival"+domain+".", "-x", "10.1.0.1")
	witness.Host.WaitPing(contested, lab.Patience)
	rival.WaitFor("the warning to go", lab.Patience, func(s lab.Status) bool { return s.Warning("address-conflict") == "" })
}

// The subnet is small, so that collisions are all but certain. BenchmarkCrowd times 50 nodes.
// Not parallel: it needs the processors.
func TestManyNodesAtOnce(t *testing.T) {
	l := newLab(t, lab.Large)
	bootstrap := l.Host("bootstrap", l.Internet()).Start("start").Bootstrap()
	var daemons []*lab.Daemon
	for i := range 12 {
		daemons = append(daemons, l.Host(fmt.Sprint("node", i), l.Internet()).Daemon(bootstrap, "--subnet", "10.1.0.0/28"))
	}
	l.StartAll(daemons...)
	l.WaitDistinct(lab.Patience, daemons...)
	l.WaitSettled(lab.Patience, daemons...)
	for _, d := range daemons[1:6] {
		daemons[0].Host.WaitPing(d.IPv4(), lab.Patience)
		waitDig(t, l, daemons[0], d.IPv4(), d.Host.Name+domain)
	}
}

func TestPartitionsThatPickedTheSameSortItOut(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	lan := l.LAN()
	left, right := []*lab.Host{l.Host("a", lan), l.Host("a2", lan)}, []*lab.Host{l.Host("b", lan), l.Host("b2", lan)}
	heal := lan.Partition(left...)
	// Each side has a witness, so both claims are acknowledged and established.
	side := func(hosts []*lab.Host, witnessAddress string) (claimant, witness *lab.Daemon) {
		claimant = hosts[0].Daemon("--dhcp", "--address", "10.1.0.7/24", "--name", "twin")
		witness = hosts[1].Daemon("--address", witnessAddress)
		l.StartAll(claimant, witness)
		return claimant, witness
	}
	a, a2 := side(left, "10.1.0.1/24")
	b, b2 := side(right, "10.1.0.2/24")
	for _, entry := range [][2]string{{"machines", "10.1.0.7"}, {"names", "twin"}} {
		waitEstablished(l, entry[0], entry[1], a, a2, b, b2)
	}
	equal(t, "both addresses", fmt.Sprint(a.IPv4(), b.IPv4()), "10.1.0.7 10.1.0.7")

	heal()
	b2.Restart() // it announces itself at once, where mDNS would take its time
	l.Wait("one of them to move", lab.Patience, func() bool { return a.IPv4() != b.IPv4() && hostName(t, a) != hostName(t, b) })
	l.WaitSettled(lab.Patience, a, a2, b, b2)
	if kept := netip.MustParseAddr("10.1.0.7"); a.IPv4() != kept && b.IPv4() != kept {
		t.Errorf("both moved: to %v and %v", a.IPv4(), b.IPv4())
	}
	for _, witness := range []*lab.Daemon{a2, b2} {
		for _, claimant := range []*lab.Daemon{a, b} {
			waitDig(t, l, witness, claimant.IPv4(), hostName(t, claimant))
			witness.Host.WaitPing(claimant.IPv4(), lab.Patience)
		}
		witness.WaitFor("the conflict to end", lab.Patience, func(s lab.Status) bool { return s.Warning("address-conflict") == "" })
	}
}

func TestAFullSubnet(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	lan := l.LAN()
	a, b := l.Host("a", lan).Daemon("--subnet", "10.9.0.0/30"), l.Host("b", lan).Daemon("--subnet", "10.9.0.0/30")
	l.StartAll(a, b)
	waitEstablished(l, "machines", "10.9.0.1", a, b)
	waitEstablished(l, "machines", "10.9.0.2", a, b)

	late := l.Host("late", lan).Start("--subnet", "10.9.0.0/30")
	if message := late.WaitWarning("subnet-full", lab.Patience); !strings.Contains(message, "10.9.0.0/30 is full") {
		t.Errorf("the warning does not name the subnet: %s", message)
	}
	late.WaitLog("ERROR", lab.Patience)
	equal(t, "the late node's device", onDevice(late), "")
	late.Host.WaitPing(a.IPv6(), lab.Patience)

	freed := b.IPv4()
	b.Args = []string{"--address", "10.8.0.1/24"}
	b.Restart()
	late.WaitFor("the freed address", lab.Patience, func(s lab.Status) bool { return s.Self.IPv4() == freed && s.Warning("subnet-full") == "" })
	a.Host.WaitPing(freed, lab.Patience)
}

func TestTheDefaultSubnetAvoidsTheLAN(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	lan := l.LAN(lab.Subnet("10.1.0.0/16"))
	printer := l.Host("printer", lan)
	a, b := l.Host("a", lan).Daemon(), l.Host("b", lan).Daemon()
	l.StartAll(a, b)
	l.WaitSettled(lab.Patience, a, b)
	if !netip.MustParsePrefix("172.29.1.0/24").Contains(a.IPv4()) {
		t.Errorf("a took %v", a.IPv4())
	}
	a.Host.WaitPing(printer.IPv4(), lab.Patience)
	l.Wait("a to reach b", lab.Patience, func() bool { return a.Host.Ping(b.IPv4()) })
}

func TestASubnetThatOverlapsTheLANLeavesItWorking(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	uplink, home := l.LAN(), l.LAN(lab.Subnet("10.1.0.0/24"))
	printer := l.Host("printer", home)
	// The member has the printer's address, and the laptop moves in with the printer.
	member := l.Host("member", uplink).Start("--address", printer.IPv4().String())
	laptop := l.Host("laptop", uplink).Start("--address", "10.1.0.50/24")
	waitDig(t, l, laptop, member.IPv4(), "member"+domain)
	printed := printer.Count("input", "icmp type echo-request")
	cable := laptop.Host.Attach(home)

	for _, when := range []string{"on arrival", "after a restart"} {
		laptop.WaitWarning("subnet-overlap", lab.Patience)
		before := printed()
		if laptop.Host.WaitPing(printer.IPv4(), lab.Patience); printed() == before {
			t.Errorf("%s, the printer's address leads elsewhere", when)
		}
		printer.WaitPing(cable.IPv4, lab.Patience)
		// Names lead only to what works, in both directions.
		waitDig(t, l, laptop, "NOERROR", "member"+domain)
		waitDig(t, l, member, "NOERROR", "laptop"+domain)
		waitDig(t, l, laptop, member.IPv6(), "member"+domain, "AAAA")
		laptop.Host.WaitPing(member.IPv6(), lab.Patience)
		if when == "on arrival" {
			laptop.Restart()
		}
	}

	cable.Remove()
	waitDig(t, l, member, "10.1.0.50", "laptop"+domain)
	member.Host.WaitPing(netip.MustParseAddr("10.1.0.50"), lab.Patience)
}
