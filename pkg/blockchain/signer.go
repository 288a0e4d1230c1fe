package blockchain

import (
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/blockchain/merge"
	"github.com/mudler/edgevpn/pkg/blockchain/replica"
)

// signer signs for the core. For many writes at once, it has made the signatures
// beforehand on all cores. The ledger's lock guards it.
type signer struct {
	entry.Signer
	made map[string][]byte // by message
}

func (s *signer) Sign(message []byte) []byte {
	if signature := s.made[string(message)]; signature != nil {
		return signature
	}
	return s.Signer.Sign(message)
}

// writeLocked is the core's Write.
func (l *Ledger) writeLocked(writes []replica.Write) error {
	if len(writes) > fewSignatures {
		l.signer.made = l.signAll(l.core.Drafts(writes))
		defer func() { l.signer.made = nil }()
	}
	return l.core.Write(writes...)
}

func (l *Ledger) signAll(drafts []entry.Event) map[string][]byte {
	var (
		made    = make(map[string][]byte, 2*len(drafts))
		mu      sync.Mutex
		workers sync.WaitGroup
	)
	sign := func(message []byte) []byte {
		signature := l.signer.Signer.Sign(message)
		mu.Lock()
		defer mu.Unlock()
		made[string(message)] = signature
		return signature
	}
	share(&workers, len(drafts), func(i int) {
		e := drafts[i]
		if l.signs(e.Bucket) {
			e.Sig = sign(e.SignedBytes())
		}
		if e.Stamp != nil {
			sign(e.StampBytes(l.config.Network))
		}
	})
	workers.Wait()
	return made
}

// signs reports whether a bucket's entries are signed, and their signatures checked.
func (l *Ledger) signs(bucket string) bool {
	return merge.Judge{Mode: l.config.Mode, Policy: l.policies[bucket]}.Checks()
}

// fewSignatures is how many are not worth another goroutine.
const fewSignatures = 32

// share starts goroutines, at most one for each core, that between them call do for each number below count.
func share(workers *sync.WaitGroup, count int, do func(i int)) {
	var next atomic.Int64
	for range min(runtime.GOMAXPROCS(0), (count+fewSignatures-1)/fewSignatures) {
		workers.Go(func() {
			for i := int(next.Add(1)) - 1; i < count; i = int(next.Add(1)) - 1 {
				do(i)
			}
		})
	}
}
