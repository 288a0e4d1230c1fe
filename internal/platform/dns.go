package platform

import (
	"errors"
	"net/netip"

	"github.com/mudler/edgevpn/internal/platform/hostsfile"
)

// DNS has the host's programs find the network's names: by systemd-resolved where
// they ask that, and else by lines in the hosts file; on macOS and Windows by a rule for each domain. OpenDNS returns one.
type DNS interface {
	// SetDomains replaces the domains. They are set again whenever the host's resolver loses them.
	SetDomains(domains []string)
	// RefreshHosts says that DNSConfig.Hosts may answer differently.
	RefreshHosts()
	// Close takes the settings and the lines back.
	Close()
}

// DNSConfig is how the host is to find names.
type DNSConfig struct {
	// The questions for Domains go to Server, on behalf of Interface. If protocol.ConfirmedDomain
	// is among them, the host searches it for short names.
	Interface string
	Server    netip.AddrPort
	Domains   []string
	// Hosts is called only where the hosts file is needed.
	Hosts func() []hostsfile.Entry
	// Report is given each new outcome, one at a time.
	Report func(DNSOutcome)
}

// DNSOutcome says why names are not found in each way. Resolved is about System.SplitDNS, and Hosts counts only if that is not nil.
type DNSOutcome struct{ Resolved, Hosts error }

// These outcomes are how a host is set up, and no failures.
var (
	ErrNoResolved       = errors.New("systemd-resolved is not running")
	ErrResolvedBypassed = errors.New("/etc/resolv.conf does not begin with systemd-resolved")
	ErrNoHostsFile      = hostsfile.ErrNotOurs
)
