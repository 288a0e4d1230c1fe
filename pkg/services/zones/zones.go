// Package zones hosts DNS zones in the ledger, with no primary server.
//
// A zone is one entry of its owner, the definition, and an entry for each record
// set that a writer has written. All that a node serves, the serial included,
// follows from those entries, so nodes with one ledger give the same answers.
// A handover gives it another owner with a definition of its own, and archives keep
// what members wrote that have lost their rights. docs/reference/zones.md has the rules.
package zones

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/blockchain/replica"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services/zones/zone"
	"github.com/mudler/edgevpn/pkg/trust"
)

// The kinds of failure, for errors.Is. Any other error is the ledger's.
var (
	ErrInvalid  = errors.New("the request is not valid")
	ErrNotFound = errors.New("there is no such zone or record")
	ErrDenied   = errors.New("this node may not do that")
	ErrTaken    = errors.New("the name is in use")
)

// failure is an error of one of those kinds, with a message of its own.
type failure struct {
	error
	kind error
}

func (f failure) Is(target error) bool { return target == f.kind }

func fail(kind error, format string, args ...any) error {
	return failure{fmt.Errorf(format, args...), kind}
}

// invalid marks an error, if there is one, as the caller's fault.
func invalid(err error) error {
	if err == nil {
		return nil
	}
	return failure{err, ErrInvalid}
}

// Service is one node's part in the network's zones. It is safe for concurrent use.
type Service struct {
	node   *node.Node
	ledger *blockchain.Ledger
	self   peer.ID
	log    *zap.Logger
	// apply is the ledger's, unless a test wants a write refused.
	apply func(...blockchain.Change) error
	// spare is the part of this node's limit in the ledger that no large change takes.
	spare replica.Size

	// catalog is what readers see. The map never changes.
	catalog atomic.Pointer[map[zone.Key]*latest]

	mu         sync.Mutex // guards the fields below, and is held for the whole of a write
	zoneStates map[string]*zoneState
	memory     memory
	// deleted has the zones that were deleted after a handover. Their definitions keep earlier ones from counting again.
	deleted map[string]*zoneState
	// claims has the entries of the zones bucket, which are the first owners' definitions.
	claims   map[string]*definition
	metadata metadata
	archives archives
	rights   trust.ZoneRights // that the zone states follow
	upkeep   upkeep
	// changes is nil while there is no zone.
	changes     *blockchain.Backlog
	unsubscribe func()
	reread      bool // the definitions may have changed

	stop func()
}

// latest holds the latest snapshot of a zone.
type latest struct{ atomic.Pointer[snapshot] }

// Start follows the zones in a node's ledger.
func Start(n *node.Node) (_ *Service, err error) {
	ledger := node.PartsOf(n).Ledger
	s := &Service{node: n, ledger: ledger, self: n.ID(), log: n.Logger(), apply: ledger.Apply, zoneStates: map[string]*zoneState{}}
	if s.memory, err = loadMemory(n.State(), s.log); err != nil {
		return nil, err
	}
	if err := s.loadArchives(); err != nil {
		return nil, err
	}
	s.upkeep.patience = endorseAfter
	limit := replica.DefaultLimits().Owner
	s.spare = replica.Size{Entries: limit.Entries / 10, Bytes: limit.Bytes / 10}
	s.reread = len(s.memory.Known)+len(s.archives.best) > 0 // one may have been deleted since
	if s.reread && len(ledger.Bucket(protocol.ZonesBucket)) == 0 {
		s.memory.forgetParts() // the ledger may have been lost, and what has yet to come back has not vanished
	}
	s.catalog.Store(new(map[zone.Key]*latest))

	entries, stopEntries := ledger.Watch(protocol.ZonesBucket, protocol.ZoneRecordsBucket)
	policy, stopPolicy := n.Trust().Watch()
	s.restore()
	again := s.update() // so that the first question finds its zone

	s.stop = wake.Go(context.Background(), func(ctx context.Context) {
		defer stopEntries()
		defer stopPolicy()
		s.run(ctx, entries, policy, again)
	})
	return s, nil
}

func (s *Service) run(ctx context.Context, entries, policy <-chan struct{}, again <-chan time.Time) {
	for synced := s.ledger.Synced(); ; {
		select {
		case <-ctx.Done():
			return
		case <-synced:
			synced = nil
		case <-policy:
			s.restore()
		case <-entries:
		case <-again:
		}
		began := time.Now()
		again = s.update()
		// However busy other members keep us, we take at most half a core.
		wake.Sleep(ctx, time.Since(began))
	}
}

// update catches up with the ledger. The channel receives when the memory is to be saved, upkeep is due, or signatures may have to be renewed.
func (s *Service) update() <-chan time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	synced := wake.Closed(s.ledger.Synced()) // first, so that the zone states have what that exchange brought
	s.refresh()
	waits := s.keepUp(synced)
	if s.memory.changed || s.archives.changed {
		waits = append(waits, time.Until(s.memory.due))
	}
	for _, z := range s.zoneStates {
		if z.DNSKEY != nil {
			// A timer knows nothing of a clock that is set, or of a sleep.
			waits = append(waits, time.Until(zone.PeriodStart(zone.PeriodAt(time.Now())+1)), time.Minute)
			break
		}
	}
	if waits == nil {
		return nil
	}
	return time.After(slices.Min(waits))
}

// Close stops following the ledger. The zones stay in it.
func (s *Service) Close() error {
	s.stop()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.endSubscription()
	s.memory.due = time.Time{}
	s.remember()
	return nil
}
