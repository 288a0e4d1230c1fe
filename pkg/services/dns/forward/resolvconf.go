package forward

import (
	"net/netip"
	"sync"
	"time"

	"github.com/miekg/dns"

	"github.com/mudler/edgevpn/internal/platform"
)

// Port is DNS's own, and the only one that resolv.conf can name.
const Port = 53

const rereadAfter = time.Second

// ResolvConf follows a file in the format of /etc/resolv.conf. On Windows the interfaces' servers take the place of that one.
type ResolvConf struct {
	Path string

	mu      sync.Mutex // guards the fields below
	readAt  time.Time
	servers []netip.AddrPort
}

// Servers returns the file's name servers, of which a missing file has none.
// The caller must not change the slice.
func (r *ResolvConf) Servers() []netip.AddrPort {
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.readAt) < rereadAfter {
		return r.servers
	}
	r.readAt, r.servers = time.Now(), nil
	if servers, lacking := platform.ServersInPlaceOf(r.Path); lacking {
		for _, a := range servers {
			r.servers = append(r.servers, netip.AddrPortFrom(a, Port))
		}
	} else if conf, err := dns.ClientConfigFromFile(r.Path); err == nil {
		for _, server := range conf.Servers {
			if a, err := netip.ParseAddr(server); err == nil {
				r.servers = append(r.servers, netip.AddrPortFrom(a.Unmap(), Port))
			}
		}
	}
	return r.servers
}
