package serve

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/services/overlay"
	"github.com/mudler/edgevpn/pkg/trust/policy"
)

// The headers that tell a service who is calling. One with nothing to say is left out.
const (
	HeaderID         = "Edgevpn-Id"          // the peer ID
	HeaderName       = "Edgevpn-Name"        // the member's name, only if that stands for it as it would in a policy
	HeaderChosenName = "Edgevpn-Chosen-Name" // its name in DNS, which may rest on its own word alone
	HeaderUser       = "Edgevpn-User"        // the email address of its person
	HeaderTags       = "Edgevpn-Tags"        // with commas between them
)

// caller is the member behind a request.
type caller struct {
	overlay.Member
	confirmed bool // its name
}

// describe replaces all that a request says of its sender.
func (c caller) describe(header http.Header) {
	maps.DeleteFunc(header, func(name string, _ []string) bool { return speaksForProxy(name) })
	set := func(name string, values ...string) {
		escaped := make([]string, len(values))
		for i, value := range values {
			escaped[i] = escape(value)
		}
		if joined := strings.Join(escaped, ","); joined != "" {
			header.Set(name, joined)
		}
	}
	set(HeaderID, c.ID.String())
	set(HeaderChosenName, c.Name)
	set(HeaderUser, c.User)
	set(HeaderTags, c.Tags...)
	if c.confirmed {
		set(HeaderName, c.Name)
	}
}

// speaksForProxy reports whether a service could take a header for one of ours, or for another proxy's word.
// Only letters and digits count, because CGI and its heirs turn all else into underscores.
func speaksForProxy(name string) bool {
	bare := strings.TrimPrefix(strings.Map(func(r rune) rune {
		if 'a' <= r && r <= 'z' || '0' <= r && r <= '9' {
			return r
		}
		return -1
	}, strings.ToLower(name)), "x")
	begins := func(prefix string) bool { return strings.HasPrefix(bare, prefix) }
	return slices.ContainsFunc([]string{"edgevpn", "forwarded", "tailscale", "webauth"}, begins) ||
		slices.Contains([]string{"realip", "clientip", "trueclientip", "remoteuser", "remoteaddr", "proxy"}, bare)
}

// escape percent-encodes all but visible ASCII, and the two signs that would make a value ambiguous.
func escape(value string) string {
	var escaped strings.Builder
	for _, b := range []byte(value) {
		if b <= ' ' || b > '~' || b == '%' || b == ',' {
			fmt.Fprintf(&escaped, "%%%02X", b)
		} else {
			escaped.WriteByte(b)
		}
	}
	return escaped.String()
}

// nameCheck remembers, for one connection, whether its caller's name is confirmed. Finding out reads the whole roster.
type nameCheck struct {
	mu     sync.Mutex
	access *policy.Access // a new one comes with each change of the roster
	name   string
	result bool
}

// confirmed reports whether a member has its name on an admin's word. In an open network it is enough to have come first.
func (c *nameCheck) confirmed(n *node.Node, m overlay.Member) bool {
	if !n.Network().Managed() {
		return true
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if access := n.Trust().Access(); access != c.access || m.Name != c.name {
		directory, err := n.Trust().Directory()
		c.access, c.name, c.result = access, m.Name, err == nil && directory.StandsFor(m.Name, m.ID)
	}
	return c.result
}
