package egress

import (
	"net"
	"net/netip"
	"regexp"
	"strconv"

	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services"
)

var hostPattern = regexp.MustCompile(`^[A-Za-z0-9_.-]{1,254}$`)

// checkTarget accepts host:port with a numeric port, and a host that is an IP address or could be an ASCII DNS name.
// An accepted target is plain text.
func checkTarget(target string) error {
	host, port, err := net.SplitHostPort(target)
	if err == nil {
		number, err := strconv.ParseUint(port, 10, 16)
		addr, notAddr := netip.ParseAddr(host)
		if err == nil && number > 0 && len(port) <= 5 && (hostPattern.MatchString(host) || notAddr == nil && addr.Zone() == "") {
			return nil
		}
	}
	return services.Refuse(protocol.RefusedInvalid, "%+.80q is not a host and port: use an IP address or an ASCII name, and a port from 1 to 65535", target)
}
