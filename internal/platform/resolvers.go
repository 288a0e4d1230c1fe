package platform

import (
	"context"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"
)

const (
	resolvConf = "/etc/resolv.conf"
	// maxResolvers is how many of the host's are heeded.
	maxResolvers = 32

	askAttempts, askTimeout = 3, 500 * time.Millisecond
)

// placeholders holds the servers that Windows lists for an interface that has none in IPv6.
var placeholders = netip.MustParsePrefix("fec0:0:0:ffff::/64")

// lacks reports whether a path is that of a Unix file on Windows, where any user could make one at the root of the drive.
func (s System) lacks(path string) bool { return s == Windows && strings.HasPrefix(path, "/") }

// ServersInPlaceOf reports whether this system lacks the resolv.conf at path, and if so returns the servers that stand for it.
func ServersInPlaceOf(path string) (servers []netip.Addr, lacking bool) {
	return This.serversInPlaceOf(path, adapterServers)
}

func (s System) serversInPlaceOf(path string, ofAdapters func(except string) ([]netip.Addr, error)) (servers []netip.Addr, lacking bool) {
	if !s.lacks(path) {
		return nil, false
	}
	listed, _ := ofAdapters("") // the caller soon asks again
	for _, a := range listed {
		if (a.IsGlobalUnicast() || a.IsLoopback()) && !placeholders.Contains(a) && !slices.Contains(servers, a) {
			servers = append(servers, a)
		}
	}
	return servers, true
}

func serversIn(path string) []netip.Addr {
	if This.lacks(path) {
		return nil
	}
	text, _ := os.ReadFile(path) // a missing file names none
	return parseServers(string(text))
}

// parseServers reads a resolv.conf. Docker's names the servers behind its own in a comment.
func parseServers(text string) (servers []netip.Addr) {
	for line := range strings.Lines(text) {
		var words []string
		if list, found := strings.CutPrefix(line, "# ExtServers: "); found {
			words = strings.Fields(strings.Trim(list, "[] \r\n"))
		} else if fields := strings.Fields(line); len(fields) > 1 && fields[0] == "nameserver" {
			words = fields[1:2]
		}
		for _, word := range words {
			if addr, err := netip.ParseAddr(word); err == nil {
				servers = append(servers, addr.Unmap())
			}
		}
	}
	return servers
}

// Resolvers knows which DNS servers the host asks, itself or through a local resolver.
type Resolvers struct {
	ofLinks atomic.Pointer[[]netip.Addr]
	stop    func()
}

// OpenResolvers starts to follow them, but for those that are set on the tunnel's own interface.
func OpenResolvers(tunnel string) *Resolvers {
	r := new(Resolvers)
	r.ofLinks.Store(new([]netip.Addr))
	r.stop = watchLinkResolvers(tunnel, func(servers []netip.Addr) { r.ofLinks.Store(&servers) })
	return r
}

// List returns those that are beyond loopback and the link.
func (r *Resolvers) List() []netip.Addr {
	all := slices.Concat(serversIn(resolvConf), *r.ofLinks.Load())
	for _, list := range upstreamLists {
		all = append(all, serversIn(list)...)
	}
	slices.SortFunc(all, netip.Addr.Compare)
	all = slices.DeleteFunc(slices.Compact(all), func(a netip.Addr) bool { return !a.IsGlobalUnicast() })
	return all[:min(len(all), maxResolvers)]
}

// Close stops following them.
func (r *Resolvers) Close() { r.stop() }

// AnswersDNS reports whether a server answers beside the tunnel. The question is one that it need not pass on.
func AnswersDNS(ctx context.Context, server netip.Addr) bool {
	conn, err := (&net.Dialer{Control: SocketOptions{Marked: true}.Control}).DialContext(ctx, "udp", netip.AddrPortFrom(server, 53).String())
	if err != nil {
		return false
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	question, _ := new(dns.Msg).SetQuestion("localhost.", dns.TypeA).Pack() // it is well formed
	for range askAttempts {
		if _, err = conn.Write(question); err == nil {
			_ = conn.SetReadDeadline(time.Now().Add(askTimeout))
			_, err = conn.Read(make([]byte, dns.MinMsgSize))
		}
		if !os.IsTimeout(err) {
			break
		}
	}
	return err == nil
}
