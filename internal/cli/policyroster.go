package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/trust"
	"github.com/mudler/edgevpn/pkg/trust/policy"
)

const (
	exportVersion = 1
	maxExportSize = 32 << 20
)

// exportedRoster is all that `policy check` needs to know of a network. It holds no secret.
type exportedRoster struct {
	Version int                `json:"version"`
	Members []exportedMember   `json:"members"`
	Names   map[string]peer.ID `json:"names"` // that a policy can use
}

type exportedMember struct {
	ID        peer.ID      `json:"id"`
	Tags      []string     `json:"tags,omitempty"` // apart from those that the policy adds
	User      string       `json:"user,omitempty"`
	Replaces  []peer.ID    `json:"replaces,omitempty"`
	Addresses []netip.Addr `json:"addresses,omitempty"`
}

func (d *adminClient) export() exportedRoster {
	e := exportedRoster{Version: exportVersion, Names: map[string]peer.ID{}}
	addresses := map[peer.ID][]netip.Addr{}
	for _, c := range d.finder.Claims {
		addresses[peer.ID(c.ID)] = c.Addresses
	}
	for _, l := range d.ListWithDevices() {
		if m := d.Joined(l.ID); l.Membership == trust.Admitted {
			e.Members = append(e.Members, exportedMember{m.ID, m.Tags, m.User, m.Replaces, addresses[m.ID]})
		}
	}
	return e
}

func exportRoster(d *adminClient, _ []string) error {
	e, resolve := d.export(), d.finder.Resolver(func(*trust.UnconfirmedError) {})
	for _, name := range d.finder.Names() {
		if id, err := resolve(name); err == nil {
			e.Names[name] = id
		}
	}
	return printJSON(d.cli.App.Writer, e, "  ")
}

func readExport(path string) (e exportedRoster, err error) {
	f, err := os.Open(path)
	if err != nil {
		return e, fmt.Errorf("cannot read --roster: %w", err)
	}
	defer f.Close()
	file, err := io.ReadAll(io.LimitReader(f, maxExportSize))
	switch {
	case err != nil:
		return e, fmt.Errorf("cannot read --roster: %w", err)
	case json.Unmarshal([]byte(policy.Text(file)), &e) != nil || e.Version == 0:
		return e, fmt.Errorf("%s is no roster: write it with `edgevpn policy roster`", path)
	case e.Version > exportVersion:
		return e, fmt.Errorf("%s was written by a later release: check with that one", path)
	}
	return e, nil
}

func (m exportedMember) subject() policy.Member {
	return policy.Member{ID: m.ID, Tags: m.Tags, User: m.User, Replaces: m.Replaces}
}

func (e exportedRoster) subjects() (members []policy.Member) {
	for _, m := range e.Members {
		members = append(members, m.subject())
	}
	return members
}

func (e exportedRoster) joined(id peer.ID) policy.Member {
	if i := slices.IndexFunc(e.Members, func(m exportedMember) bool { return m.ID == id }); i >= 0 {
		return e.Members[i].subject()
	}
	return policy.Member{ID: id}
}

// finder knows each name as a label that its member holds.
func (e exportedRoster) finder() *trust.Finder {
	f := new(trust.Finder)
	for name, id := range e.Names {
		f.Claims = append(f.Claims, types.Claims{ID: types.PeerID(id), Labels: []string{name}})
	}
	for _, m := range e.Members {
		f.Claims = append(f.Claims, types.Claims{ID: types.PeerID(m.ID), Addresses: m.Addresses})
	}
	return f
}

func resolveExported(f *trust.Finder) policy.Resolver {
	return func(name string) (peer.ID, error) {
		who, err := f.Find(name, trust.ToGrant)
		if errors.Is(err, trust.ErrNoSuchName) {
			err = fmt.Errorf("%w %.64q in the roster: if it has joined since, export that again", trust.ErrNoSuchName, name)
		}
		return who.ID, err
	}
}

// warnOfTags names the tags that are likely mistyped.
func (e exportedRoster) warnOfTags(c *cli.Context, p *policy.Policy) {
	for _, tag := range p.UnheldTags(e.subjects()) {
		_, _ = fmt.Fprintf(c.App.ErrWriter, "warning: no member has tag:%s, so what the policy says of it applies to nobody yet\n", tag)
	}
}
