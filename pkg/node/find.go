package node

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/blockchain/replica"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/trust"
)

// ErrUnsettled means that a name has only just been claimed, and may yet turn out to be another's.
var ErrUnsettled = errors.New("the name is not settled yet")

// Named reports whether the node was given its name, and did not just take the host's.
func (n *Node) Named() bool { return !n.config.unnamed }

// FindMember returns the key that a peer ID or a name stands for. Whatever gives
// a member a right, or traffic, by its name must ask here, because a member can
// call itself anything. In a managed network trust.Directory.Find decides. In an
// open one it is the settled holder of NAME.edgevpn.internal.
//
// The error wraps trust.ErrNoSuchName if no member goes by the name.
func (n *Node) FindMember(word string) (peer.ID, error) {
	word = strings.TrimSpace(word)
	if id, err := peer.Decode(word); err == nil {
		return id, nil
	}
	name := n.guard.Policy().BareName(word)
	if directory, err := n.guard.Directory(); err == nil {
		return n.findConfirmed(directory, name)
	}
	return n.findHolder(name)
}

// AwaitMember is FindMember, but waits the few seconds that a new claim takes to settle.
func (n *Node) AwaitMember(word string) (peer.ID, error) {
	for deadline := time.Now().Add(2 * replica.SettleWindow); ; time.Sleep(replica.TickInterval) {
		if id, err := n.FindMember(word); !errors.Is(err, ErrUnsettled) || time.Now().After(deadline) {
			return id, err
		}
	}
}

// MemberNames returns, in lower case, all the names for which FindMember gives each key.
func (n *Node) MemberNames() map[peer.ID][]string {
	var candidates []string
	find := n.findHolder
	if directory, err := n.guard.Directory(); err == nil {
		candidates, find = directory.Names(), func(name string) (peer.ID, error) { return n.findConfirmed(directory, name) }
	} else {
		for _, r := range n.ledger.Live(protocol.NamesBucket) {
			candidates = append(candidates, r.Key)
		}
	}
	names := map[peer.ID][]string{}
	for _, name := range candidates {
		if id, err := find(name); err == nil {
			names[id] = append(names[id], name)
		}
	}
	return names
}

func (n *Node) findConfirmed(directory *trust.Directory, name string) (peer.ID, error) {
	l, err := directory.Find(name)
	if errors.Is(err, trust.ErrNoSuchName) {
		// `status` shows labels, which can differ from the names that members ask for.
		if holder, _ := n.ledger.Holder(protocol.NamesBucket, name); holder != "" {
			return "", &trust.UnconfirmedError{Name: name, Key: trust.Listing{ID: holder}}
		}
	}
	if err == nil && l.Membership != trust.Admitted {
		return "", fmt.Errorf("%.64q stands for %s, which is %s: name a member", name, l.ID, l.Membership)
	}
	return l.ID, err
}

func (n *Node) findHolder(name string) (peer.ID, error) {
	switch holder, settled := n.ledger.Holder(protocol.NamesBucket, name); {
	case settled || holder == n.ID():
		return holder, nil
	case holder != "":
		return "", fmt.Errorf("%w: %s has just claimed %q, so try again in a few seconds", ErrUnsettled, holder, name)
	}
	members := append(n.Members(), Member{ID: n.ID(), Name: n.Name(), Live: true})
	if i := slices.IndexFunc(members, func(m Member) bool { return m.Live && name != "" && strings.EqualFold(m.Name, name) }); i >= 0 {
		return "", fmt.Errorf("%s calls itself %.64q, as any member can, and does not hold that name: "+
			"if `edgevpn status` on the machine that you mean shows that peer ID, give the ID", members[i].ID, name)
	}
	return "", fmt.Errorf("%w %.64q: give a name from `edgevpn status`, or a peer ID", trust.ErrNoSuchName, name)
}
