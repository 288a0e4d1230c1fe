package dns

import (
	"cmp"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/trust/policy"
)

// grantee returns the member to which a managed network's policy gives the key, or "".
func (r *Registry) grantee(at ledgerKey) peer.ID {
	return r.node.Trust().Policy().Grants.Owners[policy.LedgerKey{Bucket: at.bucket, Key: at.key}]
}

// withAliases has each granted label lead to its owner, unless that uses the name itself.
func (r reader) withAliases(names []Name, hosts []Host) []Name {
	if len(r.granted) == 0 {
		return names
	}
	byName := func(a, b Name) int { return cmp.Compare(a.Name, b.Name) }
	published := slices.SortedFunc(slices.Values(names), byName)
	for label, owner := range r.granted {
		i := slices.IndexFunc(hosts, func(h Host) bool { return h.ID == types.PeerID(owner) && h.Name != label })
		if i < 0 {
			continue
		}
		for _, suffix := range r.suffixes {
			alias := Name{Name: label + "." + suffix, Owner: types.PeerID(owner), Records: Records{"CNAME": hosts[i].Name + "." + suffix + "."}}
			if _, used := slices.BinarySearchFunc(published, alias, byName); !used {
				names = append(names, alias)
			}
		}
	}
	slices.SortFunc(names, byName)
	return names
}
