package discovery

import (
	"cmp"
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/zeroconf/v2"
	"github.com/miekg/dns"
	ma "github.com/multiformats/go-multiaddr"
)

// The records are those of libp2p's mDNS. Its own service cannot be used, as it
// asks every minute for ever and each member answers each other one.
const (
	defaultService = "_p2p._udp"
	mdnsDomain     = "local"
	addressPrefix  = "dnsaddr="
	unusedPort     = 4001 // DNS-SD demands one; the addresses hold the real ones

	mdnsPort       = 5353
	maxMDNSMessage = 9000    // RFC 6762, section 17
	answerDirectly = 1 << 15 // in a question's class; section 5.4

	// maxBrowsed is in bytes, and holds the answers of a few thousand members.
	maxBrowsed = 8 << 20
)

// MDNS holds the settings of discovery on the LAN.
type MDNS struct {
	// Service is the DNS-SD service name. A node fills it in from its token.
	Service string
}

func (m MDNS) service() string { return cmp.Or(m.Service, defaultService) }

func (m MDNS) name() string { return strings.Trim(m.service(), ".") + "." + mdnsDomain + "." }

// Ask is Browse with one question, whose answers come to us alone where there is IPv4.
func (m MDNS) Ask(ctx context.Context, interfaces []net.Interface, found func(peer.AddrInfo)) error {
	others := make(chan error)
	go func() { others <- m.Browse(ctx, slices.DeleteFunc(slices.Clone(interfaces), hasIPv4), found) }()
	err := m.ask(ctx, interfaces, found)
	return errors.Join(err, <-others)
}

func (m MDNS) ask(ctx context.Context, interfaces []net.Interface, found func(peer.AddrInfo)) error {
	name := m.name()
	question, err := (&dns.Msg{Question: []dns.Question{{Name: name, Qtype: dns.TypePTR, Qclass: dns.ClassINET | answerDirectly}}}).Pack()
	if err != nil {
		return err
	}
	conn, err := net.ListenUDP("udp4", nil)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	sender, asked := mdnsSocket{conn, groupIPv4}, false
	for _, i := range interfaces {
		if hasIPv4(i) {
			err = sender.send(question, &i, groupIPv4)
			asked = asked || err == nil
		}
	}
	if !asked {
		return err
	}
	for buffer := make([]byte, maxMDNSMessage); ; {
		n, err := conn.Read(buffer)
		if errors.Is(err, net.ErrClosed) {
			return nil
		} else if err != nil {
			return err
		}
		for _, p := range parseAnswer(buffer[:n], name) {
			found(p)
		}
	}
}

// parseAnswer returns the peers that a message names as instances of a service.
func parseAnswer(message []byte, service string) (peers []peer.AddrInfo) {
	var answer dns.Msg
	if answer.Unpack(message) != nil || !answer.Response {
		return nil
	}
	for _, record := range slices.Concat(answer.Answer, answer.Extra) {
		if text, ok := record.(*dns.TXT); ok && dns.IsSubDomain(service, text.Hdr.Name) {
			peers = append(peers, parseTexts(text.Txt)...)
		}
	}
	return peers
}

// Browse asks who is on the interfaces, again at growing intervals, and calls
// found for each answer and announcement until ctx ends.
func (m MDNS) Browse(ctx context.Context, interfaces []net.Interface, found func(peer.AddrInfo)) error {
	// IPv6 is only for a LAN without IPv4, since both would bring the same answers.
	families := map[zeroconf.IPType][]net.Interface{}
	for _, i := range interfaces {
		family := zeroconf.IPv6
		if hasIPv4(i) {
			family = zeroconf.IPv4
		}
		families[family] = append(families[family], i)
	}
	var browsers sync.WaitGroup
	failures := make(chan error, len(families))
	for family, interfaces := range families {
		browsers.Go(func() {
			if err := browse(ctx, found, func(ctx context.Context, entries chan<- *zeroconf.ServiceEntry) error {
				return zeroconf.Browse(ctx, m.service(), mdnsDomain, entries, zeroconf.SelectIPTraffic(family), zeroconf.SelectIfaces(interfaces))
			}); err != nil {
				failures <- err
			}
		})
	}
	browsers.Wait()
	close(failures)
	return <-failures
}

// browse runs the library's browser, which keeps every answer that it has reported. Any
// neighbour can make up answers, so it is started afresh when they add up to maxBrowsed.
func browse(ctx context.Context, found func(peer.AddrInfo), library func(context.Context, chan<- *zeroconf.ServiceEntry) error) error {
	for {
		run, forget := context.WithCancel(ctx)
		entries, ended := make(chan *zeroconf.ServiceEntry), make(chan error)
		go func() { ended <- library(run, entries) }()
		var err error
		kept := 0
		for pending, running := entries, true; running; {
			select {
			case entry, open := <-pending:
				if !open {
					pending = nil
					continue
				}
				if kept += sizeOf(entry); kept > maxBrowsed {
					forget()
				}
				for _, p := range parseTexts(entry.Text) {
					found(p)
				}
			case err = <-ended:
				running = false
			}
		}
		if forget(); err != nil || kept <= maxBrowsed || ctx.Err() != nil {
			return err
		}
	}
}

// sizeOf returns about how many bytes an answer takes in memory.
func sizeOf(entry *zeroconf.ServiceEntry) int {
	size := 1024 + 48*(len(entry.AddrIPv4)+len(entry.AddrIPv6))
	for _, text := range entry.Text {
		size += 16 + len(text)
	}
	return size
}

func hasIPv4(i net.Interface) bool {
	addrs, _ := i.Addrs()
	for _, addr := range addrs {
		if subnet, ok := addr.(*net.IPNet); ok && subnet.IP.To4() != nil {
			return true
		}
	}
	return false
}

// parseTexts returns the peers that an answer's TXT strings name.
func parseTexts(texts []string) []peer.AddrInfo {
	var addrs []ma.Multiaddr
	for _, text := range texts {
		text, ok := strings.CutPrefix(text, addressPrefix)
		addr, err := ma.NewMultiaddr(text)
		if at, id := peer.SplitAddr(addr); ok && err == nil && id != "" && len(at) > 0 {
			addrs = append(addrs, addr)
		}
	}
	peers, _ := peer.AddrInfosFromP2pAddrs(addrs...) // each has an ID
	return peers
}
