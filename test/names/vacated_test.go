package names_test

import (
	"strings"
	"testing"
)

func TestAutomaticChoiceAvoidsWhatARecentMemberHeld(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	lan := l.LAN()
	// Of the six addresses in the subnet, only the last has been nobody's.
	witness := l.Host("witness", lan).Start("--address", "10.1.0.1/29", shortLease)
	laptop := l.Host("laptop", lan).Start("--address", "10.1.0.2/29", "--name", "heir", shortLease)
	for _, a := range []string{"10.1.0.3", "10.1.0.4", "10.1.0.5"} {
		laptop.CLI("ledger", "put", "machines", a, `{"PeerID":"`+laptop.ID()+`","Address":"`+a+`"}`)
	}
	waitEstablished(l, "machines", "10.1.0.5", witness)
	laptop.Kill()
	l.Wait("the laptop to be reaped", 2*lease+slack, func() bool { return !strings.Contains(witness.CLI("ledger", "list", "machines"), "10.1.0.5") })

	// It chooses before it has found anybody, as a newcomer on the Internet does.
	host := l.Host("heir", lan)
	heal := lan.Partition(host)
	heir := host.Start("--subnet", "10.1.0.0/29", witness.Bootstrap())
	heir.IPv4()
	heal()
	label := "heir-" + strings.ToLower(heir.ID()[len(heir.ID())-6:])
	waitDig(t, l, witness, "10.1.0.6", label+domain)
	equal(t, "the laptop's name", dig(witness, "heir"+domain), "NXDOMAIN")

	// Whoever asks for them gets them, since the lease is over.
	l.Host("asker", lan).Start("--address", "10.1.0.2/29", "--name", "heir")
	waitDig(t, l, witness, "10.1.0.2", "heir"+domain)
}
