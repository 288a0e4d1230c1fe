package zones

import (
	"bytes"
	"encoding/base64"
	"os"
	"strings"
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
)

func TestUpdatesAndTransfersNeedAKey(t *testing.T) {
	w := newWorld(t)
	w.share()
	const add = "zone " + origin + "\nupdate add new." + origin + " 60 A 192.0.2.9"
	wrong := "hmac-sha256:acme:" + base64.StdEncoding.EncodeToString(make([]byte, 32))
	reader := w.client.WriteFile("reader.key", w.owner.CLI("zone", "key", "add", origin, "reader", "--only", "transfer", "--algorithm", "hmac-sha512"))
	mustFail(t, w.nsupdate(w.owner, add), "REFUSED")
	mustFail(t, w.nsupdate(w.owner, add, "-y", wrong), "BADSIG")
	mustFail(t, w.nsupdate(w.owner, add, "-y", strings.Replace(wrong, "acme", "other", 1)), "BADKEY")
	mustFail(t, w.nsupdate(w.owner, add, "-k", reader), "REFUSED")
	mustFail(t, w.nsupdate(w.owner, "prereq nxdomain www."+origin+"\n"+add, "-k", w.keyFile), "YXDOMAIN")
	mustContain(t, w.dig(w.owner, origin, "AXFR"), "Transfer failed")
	mustContain(t, w.dig(w.owner, "-k", reader, origin, "AXFR"), "XFR size", "hidden.child")
	mustContain(t, w.dig(w.owner, "new."+origin), "NXDOMAIN")

	// As certbot does it: each node takes a challenge, over UDP or TCP, and all answer with it.
	for i, d := range w.nodes {
		w.update(d, "update add _acme-challenge."+origin+" 60 TXT "+d.Host.Name, []string{"-v"}[:i%2]...)
		w.converge()
	}
	for _, d := range w.nodes {
		mustContain(t, w.dig(d, "+short", "_acme-challenge."+origin, "TXT"), "node0", "node1", "node2")
	}

	secret, err := base64.StdEncoding.DecodeString(w.secret)
	if err != nil {
		t.Fatal(err)
	}
	for _, d := range w.nodes {
		shown := []byte(d.Log() + d.CLI("zone", "list", "--json") + d.CLI("ledger", "get", "zones"))
		for _, path := range append(d.StateFiles("*.db"), d.StateFiles("*.json")...) {
			stored, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			shown = append(shown, stored...)
		}
		if bytes.Contains(shown, secret) || bytes.Contains(shown, []byte(w.secret)) {
			t.Errorf("%s has the secret in the clear", d.Host.Name)
		}
	}

	w.owner.CLI("zone", "server", "remove", origin, "node2")
	w.owner.CLI("zone", "writer", "remove", origin, "node1")
	w.converge()
	mustFail(t, w.nsupdate(w.nodes[2], add, "-k", w.keyFile), "BADKEY")
	mustFail(t, w.nsupdate(w.nodes[1], add, "-k", w.keyFile), "REFUSED")
	mustFail(t, w.nodes[1].Try("zone", "record", "add", origin, "new", "A", "192.0.2.9"), "no writer")
}

func TestBothSidesOfAPartitionWrite(t *testing.T) {
	w := newWorld(t)
	w.share()
	left, right := w.nodes[0], w.nodes[2]
	heal := w.Internet().Partition(right.Host)
	left.CLI("zone", "record", "set", origin, "www", "A", "192.0.2.10")
	left.CLI("zone", "record", "add", origin, "left", "MX", "10", "mail", "--ttl", "5m")
	left.CLI("zone", "record", "add", origin, "clash", "A", "192.0.2.11")
	right.CLI("zone", "record", "set", origin, "www", "A", "192.0.2.20")
	right.CLI("zone", "record", "add", origin, "clash", "CNAME", "www")
	right.CLI("zone", "record", "delete", origin, "note")
	right.CLI("zone", "record", "add", origin, "right", "TXT", "two words; and more")
	before := w.serial(left.Host)
	heal()
	w.converge()

	merged := w.transfer(left)
	mustContain(t, merged, "192.0.2.20", "left."+origin, `"two words; and more"`)
	for _, gone := range []string{"192.0.2.10\n", "192.0.2.11\n", "note." + origin} {
		if strings.Contains(merged, gone) {
			t.Errorf("%q is still there", gone)
		}
	}
	w.client.Run("named-checkzone", "-i", "local", "-k", "ignore", origin, w.client.WriteFile("merged", merged))
	if after := w.serial(left.Host); after <= before {
		t.Errorf("the serial went from %d to %d", before, after)
	}
	right.Restart()
	for _, d := range w.nodes {
		if got := w.transfer(d); got != merged {
			t.Errorf("%s has\n%s\nand %s\n%s", d.Host.Name, got, left.Host.Name, merged)
		}
		d.WaitWarning("zone-conflict", lab.Patience)
	}
	mustContain(t, w.nodes[1].CLI("zone", "show", origin), "www.corp.example. A: the write of node2 counts, and not that of node0: 192.0.2.10", "192.0.2.11")

	left.CLI("zone", "record", "set", origin, "www", "A", "192.0.2.20")
	left.CLI("zone", "record", "delete", origin, "clash", "A")
	right.WaitFor("the end of the conflicts", 2*lab.Patience, func(s lab.Status) bool { return s.Warning("zone-conflict") == "" })
}
