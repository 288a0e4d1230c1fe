package egress

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/internal/order"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services"
)

const (
	// maxTries is how many exits one connection is taken to.
	maxTries = 4
	// penalty is how long an exit that failed is tried only after all the others.
	penalty = time.Minute
)

// picker takes connections to an exit, and moves to another when that one fails.
type picker struct {
	mesh   services.Mesh
	chosen []string // members as the user gave them, best first; empty for any exit
	log    *zap.Logger
	seed   maphash.Seed // spreads proxies over the exits

	byAddress sync.Map // the exit that each address among those was first used for

	mu      sync.Mutex
	current peer.ID
	failed  map[peer.ID]time.Time
}

// ThroughExits returns a DialFunc that uses only the chosen exits, each as Mesh.FindMember takes it and the best
// first, or if none is chosen, any exit that is not on request.
func ThroughExits(mesh services.Mesh, chosen []string, log *zap.Logger) DialFunc {
	p := &picker{mesh: mesh, chosen: chosen, log: log, seed: maphash.MakeSeed(), failed: map[peer.ID]time.Time{}}
	return p.dial
}

// dial connects to target through the best exit that works.
func (p *picker) dial(ctx context.Context, target string) (services.Duplex, error) {
	exits, err := p.candidates(ctx)
	if err != nil {
		return nil, err
	}
	var detour bool // the best exit works, only not for this target
	var unanswered []services.Entry
	for _, e := range exits[:min(len(exits), maxTries)] {
		var c *services.Conn
		if c, err = services.Reach(ctx, p.mesh, services.Exit, e.Name, target); err == nil {
			for _, cutOff := range unanswered {
				p.penalize(cutOff, errors.New("it cannot reach a target that another exit can"))
			}
			if !detour {
				p.settleOn(e)
			}
			return c, nil
		}
		if ctx.Err() != nil {
			break
		}
		switch services.CodeOf(err) {
		case protocol.RefusedForbidden, protocol.RefusedClosedPort, protocol.RefusedTarget, protocol.RefusedInvalid:
			return nil, err // an answer about the target
		case protocol.RefusedNoRoute:
			detour = true
		case protocol.RefusedNoAnswer:
			unanswered = append(unanswered, e) // the target may be down, or the exit's uplink
		default:
			p.penalize(e, err)
		}
	}
	return nil, err
}

func (p *picker) penalize(e services.Entry, cause error) {
	p.log.Warn("an exit failed", zap.String("exit", cmp.Or(e.OwnerName, e.Owner.String())), zap.Stringer("exit_id", e.Owner), zap.Error(cause))
	p.mu.Lock()
	defer p.mu.Unlock()
	p.failed[e.Owner] = time.Now()
}

func (p *picker) settleOn(e services.Entry) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.failed, e.Owner)
	if p.current != e.Owner {
		p.current = e.Owner
		p.log.Info("using an exit", zap.String("exit", cmp.Or(e.OwnerName, e.Owner.String())), zap.Stringer("exit_id", e.Owner))
	}
}

// candidates returns the live exits that may be used, best first.
func (p *picker) candidates(ctx context.Context) ([]services.Entry, error) {
	exits, err := p.mesh.List(ctx, services.Exit)
	if err != nil {
		return nil, err
	}
	if len(p.chosen) > 0 {
		exits, err = p.choose(ctx, exits)
	} else {
		exits, err = defaults(exits)
	}
	if err != nil {
		return nil, err
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	for id, when := range p.failed {
		if time.Since(when) > penalty {
			delete(p.failed, id)
		}
	}
	if len(p.chosen) == 0 {
		// Staying with one exit keeps the address that sites see. Our own node is no way out of its own network.
		slices.SortFunc(exits, func(a, b services.Entry) int {
			return cmp.Or(order.Bools(a.Own, b.Own), order.Bools(a.Owner != p.current, b.Owner != p.current),
				cmp.Compare(maphash.String(p.seed, a.Name), maphash.String(p.seed, b.Name)))
		})
	}
	slices.SortStableFunc(exits, func(a, b services.Entry) int {
		return cmp.Or(order.Bools(a.Denied, b.Denied), p.failed[a.Owner].Compare(p.failed[b.Owner]))
	})
	return exits, nil
}

// defaults returns the exits for a user who named none.
func defaults(exits []services.Entry) ([]services.Entry, error) {
	if len(exits) == 0 {
		return nil, services.Refuse(protocol.RefusedMissing, "no live member is an exit: run one with --egress")
	}
	if exits = slices.DeleteFunc(exits, func(e services.Entry) bool { return e.OnRequest }); len(exits) == 0 {
		return nil, services.Refuse(protocol.RefusedMissing,
			"no live exit was chosen by an admin: name one that you trust with --exit, or have an admin list it under grants.exits")
	}
	return exits, nil
}

// choose returns the exits that the user named, in the user's order.
func (p *picker) choose(ctx context.Context, exits []services.Entry) ([]services.Entry, error) {
	var picked []services.Entry
	var reasons []string
	for _, word := range p.chosen {
		id, err := p.mesh.FindMember(ctx, word)
		if err != nil {
			reasons = append(reasons, err.Error())
			continue
		}
		i := slices.IndexFunc(exits, func(e services.Entry) bool { return e.Owner == id })
		switch {
		case i < 0:
			reasons = append(reasons, fmt.Sprintf("%.64q is offline or no exit: run that member with --egress, or change --exit", word))
		case !p.keepsAddress(word, id):
			reasons = append(reasons, fmt.Sprintf("%s has gone to another member, %s: if that is the exit you mean, give its peer ID", word, id))
		default:
			picked = append(picked, exits[i])
		}
	}
	if len(picked) == 0 {
		return nil, services.Refuse(protocol.RefusedMissing, "no live exit is called %q: %s", strings.Join(p.chosen, ", "), strings.Join(reasons, "; "))
	}
	return picked, nil
}

// keepsAddress reports whether word, if it is an address, is still the same exit's. Any member can take one that has fallen free.
func (p *picker) keepsAddress(word string, id peer.ID) bool {
	if _, err := netip.ParseAddr(strings.Trim(word, "[]")); err != nil {
		return true
	}
	first, _ := p.byAddress.LoadOrStore(word, id)
	return first == id
}
