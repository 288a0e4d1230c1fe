package ledger

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
)

func TestNodesInDifferentModesSaySo(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"observe", "off"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			l := lab.New(t)
			lan := l.LAN()
			strict, other := member(l, lan, 1), member(l, lan, 2, "--ownership", mode)
			l.StartAll(strict, other)
			if got := [...]string{strict.Status().Ownership, other.Status().Ownership}; got != [...]string{"enforce", mode} {
				t.Errorf("the modes are %v", got)
			}
			for d, theirs := range map[*lab.Daemon]string{strict: mode, other: "enforce"} {
				if got := d.WaitWarning("ownership-mismatch", lab.Patience); !strings.Contains(got, theirs) {
					t.Errorf("the warning on %s does not name %s: %s", d.Host.Name, theirs, got)
				}
			}

			other.Args = append(other.Args, "--ownership", "enforce")
			other.Restart()
			l.WaitSettled(lab.Patience, strict, other)
			strict.WaitFor("the warning to go", lab.Patience, func(s lab.Status) bool { return s.Warning("ownership-mismatch") == "" })
		})
	}
}

func TestObserveCountsWhatEnforceRefuses(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	lan := l.LAN()
	strict := member(l, lan, 1)
	observer, offender := member(l, lan, 2, "--ownership", "observe"), member(l, lan, 3, "--ownership", "observe")
	settle(l, strict, observer, offender)
	if got := observer.Status().Ledger.Observed; len(got) > 0 {
		t.Errorf("honest writes were counted: %v", got)
	}

	// An address in another member's name.
	const key = "10.1.0.77"
	value := fmt.Sprintf(`{"PeerID":%q,"Address":%q}`, strict.ID(), key)
	refused(t, strict, "ledger", "put", machines, key, strings.ReplaceAll(value, strict.ID(), offender.ID()))
	offender.CLI("ledger", "put", machines, key, value)

	waitOwner(t, l, machines, key, strict.ID(), observer) // readers get the peer that the value names
	if got := observer.Status().Ledger.Observed; len(got) != 1 || got[offender.ID()] != 1 {
		t.Errorf("after one bad write by %s, status counts %v", offender.ID(), got)
	}
	l.Wait("ledger why to show the refusal", lab.Patience, func() bool {
		return strings.Contains(strict.Try("ledger", "why", "--json", machines, key).Stdout, offender.ID())
	})
	refused(t, strict, "ledger", "get", machines, key)
}

func TestReleaseHandsAnAddressOver(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	lan := l.LAN()
	owner, witness := member(l, lan, 1), member(l, lan, 2)
	settle(l, owner, witness)
	address := owner.IPv4()
	heir := l.Host("heir", lan).Start("--address", address.String()+"/24")
	heir.WaitWarning("address-conflict", lab.Patience)

	refused(t, witness, "ledger", "release", machines, address.String())
	owner.CLI("ledger", "release", machines, address.String())
	waitOwner(t, l, machines, address.String(), heir.ID(), witness, owner, heir)
	owner.WaitFor("the address to leave the device", lab.Patience, func(s lab.Status) bool { return s.Self.IPv4() != address })
	heir.IPv4()
	witness.Host.Copy(heir.Host, address, 1<<10)
}

const userBuckets = `
buckets:
  locks: {}
  deeds: {expiry: none}
  offers: {expiry: absolute, ttl: 10s}
`

func TestConfigFileDeclaresOwnedBuckets(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	lan := l.LAN()
	yaml, err := base64.StdEncoding.DecodeString(l.Token())
	check(t, err)
	config := l.Host("files", nil).WriteFile("config.yaml", string(yaml)+userBuckets)
	a, b := member(l, lan, 1, "--config", config, shortLease), member(l, lan, 2, "--config", config, shortLease)
	settle(l, a, b)

	b.CLI("ledger", "put", "offers", "key", "b's")
	waitOwner(t, l, "offers", "key", b.ID(), a)
	for _, bucket := range []string{"locks", "deeds"} {
		a.CLI("ledger", "put", bucket, "key", "a's")
		waitOwner(t, l, bucket, "key", a.ID(), b)
		refused(t, b, "ledger", "put", bucket, "key", "b's")
		refused(t, b, "ledger", "delete", bucket, "key")
		a.CLI("ledger", "put", bucket, "key", "still a's")
	}
	l.WaitSettled(lab.Patience, a, b)

	// A lock goes with its owner, an offer with time, and a deed stays.
	a.Kill()
	waitOwner(t, l, "locks", "key", "", b)
	b.CLI("ledger", "put", "locks", "key", "b's")
	waitOwner(t, l, "offers", "key", "", b)
	refused(t, b, "ledger", "put", "deeds", "key", "b's")
	if got := b.CLI("ledger", "get", "deeds", "key"); got != "still a's" {
		t.Errorf("the deed is %q", got)
	}
}
