package zone

import (
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
)

func key(name string) Key {
	k, _ := KeyOf(name)
	return k
}

func TestKeysSortCanonically(t *testing.T) {
	names := []string{
		"test.", `\000.test.`, `\001.test.`, `\002.test.`, "*.test.", "a.test.", "b.a.test.", "Z.a.test.", `a\000.test.`, `a\.b.test.`, "aa.TEST.", `\200.test.`,
	}
	for i, name := range names[1:] {
		if key(names[i]) >= key(name) {
			t.Errorf("%s does not sort before %s", names[i], name)
		}
	}
	if !key("b.A.test.").Within(key("a.test.")) || key(`a\000.test.`).Within(key("a.test.")) || key("aa.test.").Within(key("a.test.")) {
		t.Error("a prefix of a key is not exactly an ancestor")
	}
	for _, bad := range []string{"", "relative", "a..b.", strings.Repeat("a", 64) + ".", strings.Repeat("a.", 128)} {
		if _, ok := KeyOf(bad); ok {
			t.Errorf("%q has a key", bad)
		}
	}
}

func build(t *testing.T, b *Builder, lines ...string) {
	t.Helper()
	for _, line := range lines {
		rr, err := dns.NewRR(line)
		if err != nil {
			t.Fatal(err)
		}
		b.Put(key(rr.Header().Name), [][]dns.RR{{rr}})
	}
}

func ask(z *Zone, name string, kind uint16) *dns.Msg {
	msg := new(dns.Msg)
	z.Answer(msg, Question{name, key(name), kind, true}, func(k Key) bool { return k.Within(key("test.")) })
	return msg
}

func TestASnapshotStaysAsItWas(t *testing.T) {
	b := NewBuilder(key("test."))
	if b.Snapshot(1, nil) != nil {
		t.Error("a zone without an SOA has a snapshot")
	}
	build(t, b, "test. SOA ns. mail. 0 1 1 1 1", "old.test. A 192.0.2.1")
	before := b.Snapshot(1, nil)
	b.Put(key("old.test."), nil)
	build(t, b, "new.test. A 192.0.2.2", "newer.test. A 192.0.2.3")
	after := b.Snapshot(2, nil)
	if len(ask(before, "old.test.", dns.TypeA).Answer) != 1 || ask(before, "new.test.", dns.TypeA).Rcode != dns.RcodeNameError ||
		Serial(before.SOA()) != 1 || before.Len() != 2 {
		t.Error("the earlier snapshot has changed")
	}
	if ask(after, "old.test.", dns.TypeA).Rcode != dns.RcodeNameError || Serial(after.SOA()) != 2 || after.Len() != 3 {
		t.Error("the later one has not")
	}
}

func TestEachPeriodHasSignaturesOfItsOwn(t *testing.T) {
	private, public, err := GenerateKey()
	if err != nil {
		t.Fatal(err)
	}
	b := NewBuilder(key("test."))
	build(t, b, "test. SOA ns. mail. 0 1 1 1 1", "www.test. A 192.0.2.1")
	for _, period := range []uint32{3000, 3010} {
		signer, err := NewSigner("test.", period, private)
		if err != nil {
			t.Fatal(err)
		}
		answer := ask(b.Snapshot(1, signer), "www.test.", dns.TypeA).Answer
		sig, ok := answer[len(answer)-1].(*dns.RRSIG)
		if !ok || sig.Verify(DNSKEY("test.", public), answer[:1]) != nil {
			t.Fatalf("not signed: %v", answer)
		}
		if !sig.ValidityPeriod(PeriodStart(period).Add(-time.Hour)) || !sig.ValidityPeriod(PeriodStart(period+3)) {
			t.Errorf("period %d: %v", period, sig)
		}
	}
}

func TestADNAMEThatMakesANameTooLong(t *testing.T) {
	b, long := NewBuilder(key("test.")), strings.Repeat("abcdefghi.", 15)
	build(t, b, "test. SOA ns. mail. 0 1 1 1 1", "d.test. DNAME "+long)
	if got := ask(b.Snapshot(1, nil), long+"d.test.", dns.TypeA); got.Rcode != dns.RcodeYXDomain {
		t.Error(got)
	}
}
