package blockchain

import (
	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/blockchain/replica"
)

// Fitting returns how many of the changes, from the first, leave spare of this node's limit unused. Ask
// before a change of several transactions: undoing one does not give its entries back.
func (l *Ledger) Fitting(spare replica.Size, changes []Change) int {
	writes := make([]replica.Write, len(changes))
	for i, c := range changes {
		writes[i] = replica.Write{Name: entry.Name{Bucket: c.Bucket, Key: c.Key}, Value: c.Value}
	}
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.core.Fitting(spare, writes)
}
