package trust

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"reflect"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/internal/order"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/health"
	"github.com/mudler/edgevpn/pkg/node/state"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/trust/policy"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

// How a guest gets its extracts, keeps them, and brings its node in line with them.

const (
	extractFile = "extract.json"
	// renewAfter is how long a source may lack an entry of ours before we sign it again. It may have reaped it.
	renewAfter = 3 * time.Second
)

// storedGuest is what a guest keeps across a restart.
type storedGuest struct {
	Statements []json.RawMessage                 `json:"statements"`
	Recovery   peer.ID                           `json:"recovery,omitempty"`
	Rules      *protocol.ExtractRules            `json:"rules,omitempty"`
	Extracts   map[string]protocol.SignedExtract `json:"extracts"` // by source
	Witnessed  []peer.ID                         `json:"witnessed,omitempty"`
}

func openGuest(m *managed) (*guest, error) {
	g := &guest{
		managed: m, admissions: map[peer.ID]*roster.Statement{}, extracts: map[peer.ID]*extract{},
		witnessed: map[peer.ID]bool{}, introduced: map[peer.ID]time.Time{}, taken: map[policy.LedgerKey]time.Time{},
	}
	stored, _, err := state.Load[storedGuest](m.config.State, extractFile, storeVersion)
	if err != nil {
		// Going on without it would forget revocations.
		return nil, fmt.Errorf("%w: restore it, or delete it to get an extract anew from the first member that answers", err)
	}
	memory := roster.Memory{Recovery: cmp.Or(m.view.Load().roster.Memory().Recovery, stored.Recovery), Invite: m.join}
	g.decisions = roster.New(m.network, memory)
	g.change(func() {
		g.learnLocked(stored.Statements)
		g.learnRulesLocked(stored.Rules)
		for _, id := range stored.Witnessed {
			g.witnessed[id] = true
		}
		for text, signed := range stored.Extracts {
			source, _ := peer.Decode(text) // or else the signature is wrong
			if x, err := g.open(source, signed); err == nil {
				g.extracts[source] = x
			}
		}
	})
	return g, nil
}

func (g *guest) stored() storedGuest {
	g.known.Lock()
	defer g.known.Unlock()
	statements := slices.Concat(g.decisions.Statements(), slices.Collect(maps.Values(g.admissions)))
	s := storedGuest{Statements: encodeAll(statements, math.MaxInt), Recovery: g.decisions.Memory().Recovery, Extracts: map[string]protocol.SignedExtract{}}
	if s.Witnessed = slices.Sorted(maps.Keys(g.witnessed)); g.rules != nil {
		s.Rules = new(g.rules.ExtractRules)
	}
	for source, x := range g.extracts {
		s.Extracts[source.String()] = x.signed
	}
	return s
}

func (g *guest) save() error {
	g.saving.Lock()
	defer g.saving.Unlock()
	err := state.Save(g.config.State, extractFile, storeVersion, g.stored())
	if err != nil {
		err = fmt.Errorf("the network's extract cannot be stored: %w", err)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.unsaved = err
	return err
}

// guestCopy is the part of a guest's ledger that follows the extracts.
type guestCopy interface {
	Merge(from peer.ID, live []peer.ID, entries []blockchain.Entry)
	Review(buckets ...string)
	Witnessed(author peer.ID, claims []entry.Name)
	Own(buckets ...string) ([]blockchain.Entry, *protocol.Heartbeat)
}

func (g *guest) run(ctx context.Context, ledger *blockchain.Ledger) {
	ticks := time.NewTicker(expiryInterval)
	defer ticks.Stop()
	for {
		select {
		case <-g.wake:
			g.changed()
			g.fill(ledger)
			if err := errors.Join(ledger.SetLease(g.view.Load().policy.Settings.Lease), g.save()); err != nil {
				g.config.Logger.Error("cannot keep up with the network's admins", zap.Error(err))
			}
		case <-ticks.C:
			g.expire()
		case <-ctx.Done():
			return
		}
	}
}

// expire makes the view anew if anything in it has ended.
func (g *guest) expire() {
	v, now := g.view.Load(), g.clock()
	due := slices.ContainsFunc(v.deadlines, func(deadline int64) bool { return v.roster.Time() < deadline && deadline <= now.UnixMilli() })
	if due || slices.ContainsFunc(slices.Collect(maps.Values(v.taken)), func(at time.Time) bool { return now.Sub(at).Abs() > takenLife }) {
		g.change(func() {})
	}
}

// fill puts the extracts in the ledger, and takes out what they no longer list.
func (g *guest) fill(ledger guestCopy) {
	g.known.Lock()
	extracts := map[peer.ID]extract{}
	for source, x := range g.extracts {
		extracts[source] = *x
	}
	g.known.Unlock()
	// The first time, an entry replaces its earlier version, so that no route is missing in between.
	// The second time, it takes a key that another has left.
	for _, then := range []func(){func() { ledger.Review() }, func() {}} {
		for _, source := range slices.Sorted(maps.Keys(extracts)) {
			if x := extracts[source]; x.open && g.view.Load().admit(source) == nil {
				g.copyExtract(ledger, source, x.Extract)
			}
		}
		then()
	}
}

func (g *guest) copyExtract(ledger guestCopy, source peer.ID, x protocol.Extract) {
	var entries []blockchain.Entry
	var held []entry.Name
	for _, e := range x.Entries {
		if entries = append(entries, blockchain.Entry(e)); e.Owner == g.self {
			held = append(held, blockchain.Entry(e).Name())
		}
	}
	ledger.Merge(source, liveIn(x), entries)
	ledger.Witnessed(source, held)
}

func liveIn(x protocol.Extract) (live []peer.ID) {
	for _, m := range x.Members {
		if m.Live {
			live = append(live, m.ID)
		}
	}
	return live
}

func (g *guest) report(ledger guestCopy) (r protocol.GuestReport) {
	var own []blockchain.Entry
	own, r.Beat = ledger.Own(guestBuckets()...)
	slices.SortFunc(own, func(a, b blockchain.Entry) int { return cmp.Or(order.Bools(a.Deleted, b.Deleted), entry.Compare(b, a)) })
	for _, e := range own[:min(len(own), protocol.MaxGuestEntries)] {
		r.Entries = append(r.Entries, protocol.Entry(e))
	}
	g.known.Lock()
	defer g.known.Unlock()
	believed := g.believedLocked(slices.Sorted(maps.Keys(g.extracts)))
	for _, s := range believed[:min(len(believed), protocol.MaxExtractMembers)] {
		r.Believes = append(r.Believes, s.ID())
	}
	return r
}

// latest returns a source's extract, which is empty until it has sent one.
func (g *guest) latest(source peer.ID) protocol.Extract {
	g.known.Lock()
	defer g.known.Unlock()
	if x := g.extracts[source]; x != nil && x.open {
		return x.Extract
	}
	return protocol.Extract{}
}

// lose notes that a source's stream has ended. Its extract counts until another source is in reach.
func (g *guest) lose(source peer.ID) {
	g.change(func() {
		if x := g.extracts[source]; x != nil {
			x.open = false
		}
		if slices.ContainsFunc(slices.Collect(maps.Values(g.extracts)), func(x *extract) bool { return x.open }) && !g.namedLocked(source) {
			delete(g.extracts, source)
		}
	})
}

// FollowExtracts speaks protocol.ExtractProtocol with a member until the stream fails or ctx
// ends. It is for a node that is a guest. The caller then resets the stream.
func (g *Guard) FollowExtracts(ctx context.Context, stream io.ReadWriter, source peer.ID, ledger *blockchain.Ledger) (err error) {
	defer g.guest.lose(source)
	written, stop := ledger.Watch(guestBuckets()...)
	defer stop()
	ticks := time.NewTicker(expiryInterval)
	defer ticks.Stop()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	extracts := readFrames[protocol.SignedExtract](ctx, cancel, stream, protocol.MaxFrameSize)

	var sent *protocol.GuestReport
	for whole := time.Now(); err == nil; {
		if report := g.guest.report(ledger); sent == nil || !reflect.DeepEqual(report, *sent) {
			if sent = &report; protocol.WriteFrame(stream, report) != nil {
				return io.ErrClosedPipe
			}
		}
		if missing := lacking(g.guest.latest(source), *sent); missing == nil {
			whole = time.Now()
		} else if time.Since(whole) >= renewAfter {
			whole = time.Now().Add(upkeepInterval / 4)
			for _, e := range missing {
				_ = ledger.Renew(e.Bucket, e.Key) // it has been given up meanwhile
			}
		}
		select {
		case signed := <-extracts:
			if signed.Text != nil {
				err = g.guest.take(source, signed)
			} else {
				ledger.Merge(source, liveIn(g.guest.latest(source)), nil)
			}
		case <-written:
		case <-ticks.C:
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
	}
	return err
}

// ReportOnce sends a guest's entries to a member, and returns when that has taken them.
func (g *Guard) ReportOnce(stream io.ReadWriter, ledger *blockchain.Ledger) error {
	if err := protocol.WriteFrame(stream, g.guest.report(ledger)); err != nil {
		return err
	}
	_, err := protocol.ReadFrame[protocol.SignedExtract](stream, protocol.MaxFrameSize)
	return err
}

// lacking returns the claims of a report that an extract does not have.
func lacking(x protocol.Extract, report protocol.GuestReport) (missing []protocol.Entry) {
	for _, e := range report.Entries {
		held := func(other protocol.Entry) bool {
			return other.Owner == e.Owner && other.Bucket == e.Bucket && other.Key == e.Key
		}
		if x.Members != nil && !e.Deleted && !slices.ContainsFunc(x.Entries, held) {
			missing = append(missing, e)
		}
	}
	return missing
}

// Relays lists the members that a guest's invite names.
func (g *Guard) Relays() (relays []peer.ID) {
	for _, inviter := range g.managed.inviters {
		if g.managed.view.Load().roster.Revocation(inviter.ID) == nil && !slices.Contains(relays, inviter.ID) {
			relays = append(relays, inviter.ID)
		}
	}
	return relays
}

func (g *guest) warnings() (warnings []health.Warning) {
	v := g.view.Load()
	if w, shut := g.shutOut(v); shut {
		return []health.Warning{w}
	}
	talks := func(m policy.Member) bool { return m.ID != g.self && v.policy.Connects(v.access.Self, m) }
	if !slices.ContainsFunc(slices.Collect(maps.Values(v.access.Members)), talks) {
		warnings = append(warnings, warning("guest-isolated", "no rule connects this guest with a member, and `any` leaves guests out: "+
			"have an admin name it or one of its tags in a rule"))
	}
	if m, _ := v.roster.Member(g.self); m.Until != 0 && soon(time.UnixMilli(m.Since), time.UnixMilli(m.Until), g.clock()) {
		warnings = append(warnings, warning("membership-expiring", "this node's membership expires at %s: %s", moment(time.UnixMilli(m.Until)), g.howToRenew()))
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.unsaved != nil {
		warnings = append(warnings, warning("roster-unsaved", "%v: free some space, or a restart may forget recent changes", g.unsaved))
	}
	return warnings
}
