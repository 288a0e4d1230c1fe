package blockchain

import (
	"fmt"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/internal/text"
	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/blockchain/replica"
	"github.com/mudler/edgevpn/pkg/blockchain/store"
	"github.com/mudler/edgevpn/pkg/health"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// maxListed bounds the warnings of one kind, and the peers named in one.
const maxListed = 8

type warnings []health.Warning

func (w *warnings) add(code, format string, args ...any) {
	*w = append(*w, health.Warning{Code: code, Message: fmt.Sprintf(format, args...)})
}

// StoreFailure returns why the last attempt to store the ledger failed, or nil.
func (l *Ledger) StoreFailure() error {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.core.StoreFailure()
}

// Warnings returns the ledger's present faults.
func (l *Ledger) Warnings() []health.Warning {
	l.mu.RLock()
	defer l.mu.RUnlock()
	var w warnings
	t := l.core.Faults()
	l.addDisputesLocked(&w, t)
	l.addModesLocked(&w)
	for _, f := range first(t.Failed) {
		w.add("claim-failed", "%v", f.Err)
	}
	for _, d := range first(t.Diverged) {
		if l.waitsLocked(d.Name) {
			w.add("ledger-diverged", "%s does not keep %s for a member that is away, as earlier releases do not: upgrade it", d.Peer, d.Name)
			continue
		}
		w.add("ledger-diverged", "the ledger differs from that of %s and repair cannot resolve it: "+
			"check that both have the same ownership mode, bucket rules and time%s", d.Peer, example(d.Name))
	}
	if t.Skew.Abs() > replica.TolerableSkew {
		side := "ahead of"
		if t.Skew < 0 {
			side = "behind"
		}
		w.add("clock-skew", "this node's clock is %s %s its peers': set the clock that is wrong", t.Skew.Abs().Round(time.Second), side)
	}
	if t.MemberLimit > 0 {
		w.add("member-limit", "this node follows %d other members, which is the limit, and refuses the entries of further ones: "+
			"stop those that are not needed or, if you have fewer, move to a new token, since somebody makes identities with this one", t.MemberLimit)
	}
	if err := l.core.StoreFailure(); err != nil {
		w.add("store-failing", "the ledger cannot be stored (%v), so this node makes no writes: free some space for %s, or make its disk writable", err, l.config.Path)
	}
	if l.store != nil && l.store.Damage != nil {
		w.add("store-damaged", "the ledger's file was %v; it is set aside as %s, and the ledger refills from peers: check the disk",
			l.store.Damage, l.config.Path+store.DamagedSuffix)
	}
	return w
}

func (l *Ledger) addDisputesLocked(w *warnings, t replica.Faults) {
	for _, d := range first(t.Conflicts) {
		code, what := describe(d.Name)
		end := "stops"
		if l.keptLocked(d.Name) {
			end = "is revoked or granted it"
		}
		w.add(code, "%s is claimed by %s, who has it here, and by %s: it ends when one of them %s, or runs `edgevpn ledger release` on it",
			what, d.Holder, list(d.Rivals), end)
	}
	for _, d := range first(t.Refused) {
		code, what := describe(d.Name)
		fix := "that member release it"
		if l.waitsLocked(d.Name) {
			fix = "an admin revoke that member, which is away, or grant it to this node"
		}
		w.add(code, "this node's claim to %s is refused, because it belongs to %s: choose another, or have %s", what, d.Holder, fix)
	}
}

func (l *Ledger) addModesLocked(w *warnings) {
	for _, mode := range []Mode{Off, Observe, Enforce} {
		var peers []peer.ID
		for _, owner := range l.LiveOwners() {
			if m, known := l.core.Member(owner); known && m.Mode == mode && mode != l.config.Mode {
				peers = append(peers, owner)
			}
		}
		if len(peers) > 0 {
			w.add("ownership-mismatch", "this node runs with ownership %s, and %s with %s, so their ledgers may differ: give all members the same --ownership",
				l.config.Mode, list(peers), mode)
		}
	}
}

func describe(name entry.Name) (code, what string) {
	if name.Bucket == protocol.MachinesBucket {
		return "address-conflict", fmt.Sprintf("the address %q", name.Key)
	}
	return "claim-conflict", "the key " + name.String()
}

func example(name entry.Name) string {
	if name == (entry.Name{}) {
		return ""
	}
	return ", and run `edgevpn ledger why` on both for " + name.String()
}

func first[T any](all []T) []T { return all[:min(len(all), maxListed)] }

func list(peers []peer.ID) string { return text.List(peers, maxListed) }
