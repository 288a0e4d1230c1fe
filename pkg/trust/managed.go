package trust

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/blockchain"
	ledgerpolicy "github.com/mudler/edgevpn/pkg/blockchain/policy"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

const (
	// republishAfter is the least time for which a statement that a peer showed
	// us may be missing from the ledger before we put it there.
	republishAfter = 2 * time.Second
	upkeepInterval = time.Minute
	// hearingTicks is how many upkeep intervals in company it takes to be sure
	// of having heard of every use of an invite from before them.
	hearingTicks = 10
)

// ErrOpenNetwork is the answer of an open network to what only a managed one has.
var ErrOpenNetwork = errors.New("this network is open to whoever holds its token: make it a managed one with `edgevpn network convert`, or a new one with `edgevpn network create`")

var errVoid = errors.New("the statement is void or superseded")

// ledgerWriter is the part of the ledger that the guard writes to.
type ledgerWriter interface {
	GetKey(bucket, key string) (blockchain.Data, bool)
	Put(bucket, key string, value blockchain.Data) error
	Review(buckets ...string)
	SetLease(time.Duration) error
	Synced() <-chan struct{}
}

// managed is the guard of a managed network.
//
// Statements travel as entries of the ledger's roster bucket. Two nodes also
// compare theirs before they link, and each keeps a copy beside the ledger, so
// that a node never deals with a peer on less than either of them knows.
type managed struct {
	*Guard
	network  roster.Network
	clock    func() time.Time
	join     *roster.Statement // nil without an invite
	inviters []peer.AddrInfo
	view     atomic.Pointer[view]
	wake     chan struct{} // the view has changed
	rejected chan error
	formats  *formats
	logins   *logins
	hosting  hosting

	// mu orders changes of view, and guards this group. The ledger calls in
	// under its own lock, so it is never called under this one.
	mu       sync.Mutex
	outbox   []*roster.Statement // made here, and not yet in the ledger
	names    map[peer.ID]string  // the last that each member went by
	refusals map[peer.ID]refusal // the latest from each peer
	journal  *roster.Journal
	unsaved  error

	expiry     expiryClock
	departures []roster.Departure // not yet on the disk

	saving sync.Mutex
}

func (m *managed) govern(c *blockchain.Config) {
	c.Policies[protocol.RosterBucket] = blockchain.BucketPolicy{Strict: true, MaxValue: roster.MaxSize}
	c.KeepHosts = true
	builtin, declared := ledgerpolicy.Builtin(c.Network), c.Policies
	c.Permit = func(e blockchain.Entry) (err error) {
		if e.Bucket == protocol.RosterBucket {
			err = m.permitStatement(e)
		} else {
			err = m.view.Load().permit(e, builtin[e.Bucket].Owned || declared[e.Bucket].Owned)
		}
		// Two members may witness one newcomer, and its entries may outrun the news of it.
		if errors.Is(err, errVoid) || errors.Is(err, errStranger) || errors.Is(err, errRemoved) {
			return blockchain.Routine{Cause: err}
		}
		return err
	}
}

// permitStatement learns from the entry at once. So a revocation takes effect
// even where the member that it is aimed at has filled the ledger.
func (m *managed) permitStatement(e blockchain.Entry) error {
	id := roster.IDOf([]byte(e.Value))
	if e.Deleted || e.Key != id.String() || m.view.Load().isGuest(e.Owner) {
		return errors.New("only the admin commands change this bucket")
	}
	v := m.view.Load()
	if !v.roster.Has(id) {
		s, err := m.network.Decode([]byte(e.Value))
		if err != nil {
			return err
		}
		if v = m.learn(s); !v.roster.Has(id) {
			m.noteUnverified(v.roster, s)
			return errVoid
		}
	}
	if err := v.admit(e.Owner); errors.Is(err, errStranger) && e.Owner != m.self {
		return err
	}
	return nil
}

// update brings the roster to the present, and replaces it by what change makes of that.
func (m *managed) update(change func(*roster.Roster) *roster.Roster) *view {
	m.mu.Lock()
	defer m.mu.Unlock()
	before := m.view.Load()
	if m.guest != nil {
		return before // its view comes from extracts alone
	}
	now := m.expiry.now(m.clock())
	next := change(before.roster.At(now, m.expiry.awake))
	if next.Digest() == before.roster.Digest() && next.Memory().Fetches == before.roster.Memory().Fetches &&
		!roster.Crosses(before.deadlines, before.roster.Time(), now) {
		return before
	}
	m.departures = append(m.departures, m.journal.Note(before.roster, next, m.self, m.clock().UnixMilli())...)
	v := newView(next, m.self, m.config.Inbound, before)
	m.expiry.pass(before.deadlines)
	m.expiry.pass(v.deadlines)
	m.view.Store(v)
	wake.Up(m.wake)
	return v
}

// wasMember reports whether a key that is no member has been one, as far as this node has seen.
func (m *managed) wasMember(id peer.ID) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	r := m.view.Load().roster
	_, ended := r.Former(id)
	return ended || r.Revocation(id) != nil || m.journal.Voided(id)
}

func (m *managed) learn(statements ...*roster.Statement) *view {
	return m.update(func(r *roster.Roster) *roster.Roster { return r.With(statements...) })
}

// declare learns and stores the statement that sign returns, if any, and has it published.
func (m *managed) declare(sign func(*roster.Roster) (*roster.Statement, error)) (err error) {
	var s *roster.Statement
	v := m.update(func(r *roster.Roster) *roster.Roster {
		if s, err = sign(r); err != nil || s == nil {
			return r
		}
		m.outbox = append(m.outbox, s)
		return r.With(s)
	})
	switch {
	case err != nil || s == nil:
		return err
	case !v.roster.Has(s.ID()):
		return cmp.Or(v.roster.CheckRoom(s), errors.New("the network has changed meanwhile, and this no longer counts: try again"))
	}
	return m.save()
}

// Submit puts an admin's statement into effect. When it returns nil, the
// statement is on this node's disk; it waits for no peer.
func (g *Guard) Submit(statement []byte) error {
	if g.managed == nil {
		return ErrOpenNetwork
	} else if g.guest != nil {
		return ErrGuest
	}
	m := g.managed
	defer m.followOwnRotation()
	return m.declare(func(r *roster.Roster) (*roster.Statement, error) {
		s, err := m.network.Decode(statement)
		if err == nil {
			err = m.checkUpgraded(r, s)
		}
		if err == nil {
			m.journal.NoteLocal(s, m.clock().UnixMilli())
		}
		return s, err
	})
}

func (m *managed) run(ctx context.Context, ledger *blockchain.Ledger) {
	nodes, stop := ledger.Watch(protocol.NodesBucket, protocol.MachinesBucket)
	defer stop()
	defer wake.Go(ctx, m.followIssuers)()
	upkeep := time.NewTicker(upkeepInterval)
	defer upkeep.Stop()
	expiry := time.NewTimer(0)
	defer expiry.Stop()
	var republish <-chan time.Time
	var onlineClock onlineClock
	var machines blockchain.Decoder[protocol.Machine]
	m.noteDevices(ledger, &machines)
	logged := m.view.Load()
	for wake.Up(m.wake); ; {
		select {
		case <-m.wake:
			v := m.view.Load()
			m.followGuests(ledger)
			m.enforce(ledger, v)
			m.logChanges(logged, v)
			if logged = v; republish == nil {
				republish = time.After(republishAfter + rand.N(republishAfter))
			}
		case <-expiry.C:
			expiry.Reset(m.expire())
		case <-republish:
			republish = nil
			m.republish(ledger)
		case <-nodes:
			m.noteNames(ledger)
			m.noteDevices(ledger, &machines)
			m.followGuests(ledger)
		case <-upkeep.C:
			m.saveAgain()
			m.pruneDepartures()
			m.republish(ledger)
			m.moveHorizon(onlineClock.tick(m.clock(), len(m.links.Links()) > 0))
		case <-ctx.Done():
			return
		}
	}
}

// enforce brings the node in line with a new view, the most urgent first.
func (m *managed) enforce(ledger ledgerWriter, v *view) {
	m.changed()
	ledger.Review()
	m.followOwnRotation()
	m.recordDepartures()
	m.mu.Lock()
	outbox := m.outbox
	m.outbox = nil
	m.mu.Unlock()
	m.publish(ledger, outbox)
	if err := errors.Join(ledger.SetLease(v.policy.Settings.Lease), m.save(), m.declare(m.confirm), m.declare(m.vouchForRules), m.tally()); err != nil {
		m.config.Logger.Error("cannot keep up with the network's admins", zap.Error(err))
	}
}

// confirm lets an admin's node settle who has joined, for nodes that were not there to see it.
func (m *managed) confirm(r *roster.Roster) (*roster.Statement, error) {
	if r.Appointment(m.self) == nil {
		return nil, nil
	}
	admin, err := r.Admin(m.config.Key, m.now())
	if err != nil {
		return nil, err
	}
	return admin.Confirm()
}

// republish puts in the ledger what this node alone was shown.
func (m *managed) republish(ledger ledgerWriter) {
	if !wake.Closed(ledger.Synced()) && len(m.links.Links()) > 0 {
		return // it may well be on its way
	}
	m.publish(ledger, m.view.Load().roster.Statements())
}

func (m *managed) publish(ledger ledgerWriter, statements []*roster.Statement) {
	for _, s := range statements {
		if _, held := ledger.GetKey(protocol.RosterBucket, s.ID().String()); held || !m.view.Load().roster.Has(s.ID()) {
			continue
		}
		if err := ledger.Put(protocol.RosterBucket, s.ID().String(), blockchain.Data(s.Text())); err != nil {
			m.config.Logger.Warn("cannot publish a change to the network's members, and will try again", zap.Error(err))
		}
	}
}

// noteNames remembers what members call themselves, so that one can be revoked
// by that name long after its entries have expired.
func (m *managed) noteNames(ledger *blockchain.Ledger) {
	for _, record := range ledger.Bucket(protocol.NodesBucket) {
		var node protocol.Node
		if record.Value.Unmarshal(&node) == nil && len(node.Name) <= roster.MaxNameLength {
			m.mu.Lock()
			m.names[record.Owner] = node.Name
			m.mu.Unlock()
			m.formats.notePublished(record.Owner, node.Format)
		}
	}
}

func (m *managed) logChanges(before, now *view) {
	log := m.config.Logger
	if before.admit(m.self) != nil && now.admit(m.self) == nil {
		log.Info("admitted to the managed network", zap.Strings("tags", now.access.Self.Tags))
	}
	for id := range before.access.Members {
		if err := now.admit(id); err != nil && !errors.Is(err, errGuest) {
			log.Info("a member was removed", zap.Stringer("id", id), zap.Error(err))
		}
	}
	if root := now.roster.Root(); root != before.roster.Root() {
		log.Warn("the recovery secret has replaced the network's first admin key", zap.Stringer("key", root))
	}
	if now.parsed != before.parsed && now.roster.Policy() != nil {
		log.Info("a new policy is in force", zap.Uint64("version", now.roster.Serial()), zap.Int("rules", len(now.policy.Rules)))
	}
}
