package cli

import (
	"context"
	"net/http"

	"github.com/mudler/edgevpn/api/client"
	"github.com/mudler/edgevpn/pkg/services/dns"
	"github.com/mudler/edgevpn/pkg/trust"
)

// memberHelp describes the operands and flags that are shown as MEMBER.
const memberHelp = "MEMBER is a name, a full or published name, an address, or a peer ID or its start."

// newFinder returns what finds members as the daemon would. directory is nil in an open network.
func newFinder(ctx context.Context, daemon *client.Client, directory *trust.Directory) (*trust.Finder, error) {
	claims, err := daemon.Claims(ctx)
	if err != nil && !hasStatus(err, http.StatusNotFound) { // a revocation must not wait for an upgraded daemon's restart
		return nil, err
	}
	names, err := daemon.Directory(ctx)
	return &trust.Finder{Directory: directory, Claims: claims, DNS: &dns.Directory{Directory: names}}, err
}

// member returns the key that a word stands for. If that rests on the member's own word, the admin is asked.
func (d *adminClient) member(word string, to trust.Purpose) (trust.Listing, error) {
	return d.confirmed(d.finder.Find(word, to))
}
