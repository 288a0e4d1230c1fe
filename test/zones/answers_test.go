package zones

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/mudler/edgevpn/internal/lab"
)

// questions has every name of the sample, those above and below it, and some that fall between.
func questions() (queries []*dns.Msg) {
	names := []string{"0." + origin + ".", "zzz." + origin + ".", "WwW.CORP.example.", "other.example.", "real.moved." + origin + "."}
	parser := dns.NewZoneParser(strings.NewReader(sample), "", "")
	for rr, ok := parser.Next(); ok; rr, ok = parser.Next() {
		name := rr.Header().Name
		above, _ := dns.NextLabel(name, 0)
		names = append(names, name, name[above:], "q."+name, "q.q."+name[above:])
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		for _, kind := range []uint16{dns.TypeA, dns.TypeTXT, dns.TypeNS, dns.TypeCNAME, dns.TypeDS, dns.TypeNSEC} {
			queries = append(queries, question(name, kind))
		}
	}
	parser = dns.NewZoneParser(strings.NewReader(sample), "", "")
	for rr, ok := parser.Next(); ok; rr, ok = parser.Next() {
		queries = append(queries, question(rr.Header().Name, rr.Header().Rrtype))
	}
	return append(queries, question(origin+".", dns.TypeDNSKEY))
}

// essence is all of an answer but the order of its records, and the addresses that a server may leave out.
func essence(m *dns.Msg) string {
	text := fmt.Sprintf("%s aa=%v tc=%v ra=%v edns=%v", dns.RcodeToString[m.Rcode], m.Authoritative, m.Truncated, m.RecursionAvailable, m.IsEdns0() != nil)
	if m.Truncated {
		return text
	}
	sections := [][]dns.RR{m.Answer, m.Ns}
	if slices.ContainsFunc(m.Ns, func(rr dns.RR) bool { return rr.Header().Rrtype == dns.TypeNS }) {
		sections = append(sections, m.Extra)
	}
	for i, section := range sections {
		var lines []string
		for _, rr := range section {
			if rr.Header().Rrtype != dns.TypeOPT {
				lines = append(lines, fmt.Sprint("\n", i, " ", strings.ToLower(rr.String())))
			}
		}
		slices.Sort(lines)
		text += strings.Join(lines, "")
	}
	return text
}

// compare asks NSD and the nodes, in turn, every question but those about the names in except.
func (w *world) compare(nsd *lab.Host, network string, prepare func(*dns.Msg), except ...string) {
	w.t.Helper()
	differences := 0
	for i, query := range questions() {
		if slices.Contains(except, query.Question[0].Name) {
			continue
		}
		prepare(query)
		d := w.nodes[i%len(w.nodes)]
		if got, want := essence(w.ask(d.Host, network, query)), essence(w.ask(nsd, network, query)); got != want {
			w.t.Errorf("%v over %s: %s answers\n%s\nand NSD\n%s", query.Question, network, d.Host.Name, got, want)
			if differences++; differences == 10 {
				w.t.FailNow()
			}
		}
	}
}

func TestAnswersAreThoseOfNSD(t *testing.T) {
	w := newWorld(t)
	nsd := w.Host("nsd", w.Internet())
	nsd.NSD(1, fmt.Sprintf("zone:\n\tname: %s\n\tzonefile: %q\n", origin, nsd.WriteFile("zone", sample)))
	w.converge()
	w.compare(nsd, "udp", func(*dns.Msg) {})
	w.compare(nsd, "tcp", func(*dns.Msg) {})
	w.compare(nsd, "udp", func(m *dns.Msg) { m.SetEdns0(1232, true) })

	for _, d := range w.nodes {
		mustContain(t, w.dig(d, "one."+origin), "flags: qr aa rd;", "192.0.2.80", "192.0.2.81")
		mustContain(t, w.dig(d, "large.sizes."+origin, "TXT"), "Truncated, retrying in TCP mode", "ANSWER: 13")
	}
	mustContain(t, w.dig(w.owner, "+edns=1", "+noednsnegotiation", origin), "BADVERS")
	mustContain(t, w.client.Run("dig", "@"+w.owner.Host.IPv6().String(), "+short", "mail."+origin), "192.0.2.25")

	// BIND reads the same zone from an export as from the file.
	compile := func(name, text string) string {
		return w.client.Run("named-checkzone", "-q", "-i", "local", "-k", "ignore", "-D", "-o", "-", origin, w.client.WriteFile(name, text))
	}
	if got, want := compile("export", w.nodes[2].CLI("zone", "export", origin)+"\n"), compile("original", sample); !strings.EqualFold(got, want) || got == "" {
		t.Errorf("the export is\n%s\nand the file\n%s", got, want)
	}
}

func TestSignedAnswersValidate(t *testing.T) {
	w := newWorld(t)
	ds := strings.Fields(w.owner.CLI("zone", "sign", origin))
	mustContain(t, w.nodes[1].WaitWarning("zone-unsigned", lab.Patience), origin)
	w.share()

	anchor := w.client.WriteFile("anchor", fmt.Sprintf("trust-anchors { %s static-ds %s %q; };\n", ds[0], strings.Join(ds[4:7], " "), ds[7]))
	validate := func(d *lab.Daemon, name, kind, want string) {
		t.Helper()
		result := w.client.Try("delv", at(d), "-a", anchor, "+root="+origin, name+"."+origin, kind)
		mustContain(t, result.Stdout+result.Stderr, "fully validated", want)
	}
	for _, d := range w.nodes {
		validate(d, "one", "A", "192.0.2.80")
		validate(d, "absent", "A", "nxdomain")
		validate(d, "www", "MX", "nxrrset")
		validate(d, "b.c", "A", "nxrrset")
		validate(d, "deep.er.apps", "A", "192.0.2.100")
		validate(d, "some.apps", "MX", "nxrrset")
	}

	// The chain follows a write on another node.
	w.update(w.nodes[1], "update add absent."+origin+" 60 A 192.0.2.9\nupdate delete a.b.c."+origin)
	w.converge()
	validate(w.nodes[2], "absent", "A", "192.0.2.9")
	validate(w.nodes[2], "b.c", "A", "nxdomain")

	signed := w.transfer(w.owner)
	w.client.Run("dnssec-verify", "-z", "-o", origin, w.client.WriteFile("signed", signed))
	for _, d := range w.nodes[1:] {
		if w.transfer(d) != signed {
			t.Errorf("%s signs differently", d.Host.Name)
		}
	}

	// A standard secondary takes the zone, and picks the same proofs.
	nsd := w.Host("nsd", w.Internet())
	nsd.NSD(1, fmt.Sprintf("key:\n\tname: acme\n\talgorithm: hmac-sha256\n\tsecret: %q\nzone:\n\tname: %s\n\trequest-xfr: %s acme\n",
		w.secret, origin, w.nodes[1].Host.IPv4()))
	w.Wait("the secondary's transfer", lab.Patience, func() bool { return w.serial(nsd) == w.serial(w.owner.Host) })
	// Where a DNAME leads to a wildcard, NSD 4.6 sends an NSEC record that does not cover the name. So delv judges that.
	w.compare(nsd, "tcp", func(m *dns.Msg) { m.SetEdns0(1232, true) }, "q.moved."+origin+".")
	validate(w.owner, "q.moved", "A", "192.0.2.100")
}
