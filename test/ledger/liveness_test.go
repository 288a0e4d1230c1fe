package ledger

import (
	"net/netip"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/mudler/edgevpn/internal/lab"
)

func TestDeadOwnersAddressIsReapedAndReclaimed(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	lan := l.LAN()
	owner, b, c := member(l, lan, 1, shortLease), member(l, lan, 2, shortLease), member(l, lan, 3, shortLease)
	settle(l, owner, b, c)
	address := owner.IPv4()
	b.Host.WaitPing(address, lab.Patience)

	owner.Kill()
	killed := time.Now()
	waitOwner(t, l, machines, address.String(), "", b, c)
	// Its last heartbeat may have been a third of the lease before its end.
	if took := time.Since(killed); took < lease*2/3 {
		t.Errorf("it was reaped after %v, within its lease", took)
	}
	if b.Status().Peer(owner.ID()).Live {
		t.Error("status shows it live")
	}

	heir := l.Host("heir", lan).Start("--address", address.String()+"/24", shortLease)
	waitOwner(t, l, machines, address.String(), heir.ID(), b, c)
	b.Host.WaitPing(address, lab.Patience)
	l.WaitSettled(lab.Patience, b, c, heir)
}

func TestWaitingClaimantTakesOverFromADeadOwner(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	lan := l.LAN()
	owner, witness := member(l, lan, 1, shortLease), member(l, lan, 2, shortLease)
	settle(l, owner, witness)
	address := owner.IPv4()
	heir := l.Host("heir", lan).Start("--address", address.String()+"/24", shortLease)
	heir.WaitWarning("address-conflict", lab.Patience)

	owner.Kill()
	waitOwner(t, l, machines, address.String(), heir.ID(), witness, heir)
	witness.Host.WaitPing(address, lab.Patience)
	heir.WaitFor("the warning to go", lab.Patience, func(s lab.Status) bool { return s.Warning("address-conflict") == "" })
}

func TestCleanShutdownKeepsTheAddressForItsLease(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	lan := l.LAN()
	owner, witness := member(l, lan, 1), member(l, lan, 2)
	settle(l, owner, witness)
	address := owner.IPv4()

	owner.Stop()
	l.Host("rival", lan).Start("--address", address.String()+"/24").WaitWarning("address-conflict", lab.Patience)
	owner.Start()
	witness.Host.Copy(owner.Host, address, 1<<10)
	waitOwner(t, l, machines, address.String(), owner.ID(), witness, owner)
}

// It has a promised time limit, so it is not parallel.
func TestStoppedNodeIsBackWithinFiveSecondsAndReapsNobody(t *testing.T) {
	l := lab.New(t, lab.Large)
	lan := l.LAN()
	sleeper, b, c := member(l, lan, 1, shortLease), member(l, lan, 2, shortLease), member(l, lan, 3, shortLease)
	settle(l, sleeper, b, c)
	address, others := sleeper.IPv4(), []netip.Addr{b.IPv4(), c.IPv4()}
	b.Host.WaitPing(address, lab.Patience)
	var watches []*lab.Process
	for _, d := range []*lab.Daemon{sleeper, b, c} {
		watch := d.Host.Spawn("edgevpn", "ledger", "watch", machines)
		watch.WaitLog("watching", lab.Patience)
		watches = append(watches, watch)
	}

	sleeper.Signal(syscall.SIGSTOP)
	waitOwner(t, l, machines, address.String(), "", b, c)
	check(t, put(b, "written", "meanwhile"))
	sleeper.Signal(syscall.SIGCONT)

	deadline := time.Now().Add(5 * time.Second)
	for _, d := range []*lab.Daemon{b, c} {
		d.Host.WaitPing(address, time.Until(deadline))
	}
	l.WaitSettled(time.Until(deadline), sleeper, b, c)
	waitNotes(t, l, map[string]string{"written": "meanwhile"}, sleeper)

	for _, watch := range watches[1:] {
		watch.WaitLog(sleeper.ID(), lab.Patience) // its address has come back
	}
	for _, watch := range watches {
		for _, other := range others {
			if log := watch.Log(); strings.Contains(log, other.String()) {
				t.Errorf("the entry of %v was touched:\n%s", other, log)
			}
		}
	}
}
