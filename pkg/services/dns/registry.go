package dns

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/health"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/node/state"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services/internal/choice"
	"github.com/mudler/edgevpn/pkg/trust"
)

const (
	stateFile    = "names.json"
	stateVersion = 1

	// retryAfter is the pause after the ledger or the disk refused a change.
	retryAfter = time.Second
)

// Tunnel is what a Registry needs to know of a node's overlay address.
// *address.Service is one.
type Tunnel interface {
	// Subnet returns the subnet that the tunnel has to itself, or the zero Prefix.
	Subnet() netip.Prefix
	// OnLAN reports whether packets for that address go to a network of the host's.
	OnLAN(netip.Addr) bool
	// Changed signals that either may answer differently.
	Changed() <-chan struct{}
}

// wishes are the names that a node wants, as the state file holds them.
type wishes struct {
	// Label is what the node got when it asked for Name.
	Name      string                         `json:"name,omitempty"`
	Label     string                         `json:"label,omitempty"`
	Published map[string]protocol.DNSRecords `json:"published,omitempty"`
}

// Registry holds a node's names in the ledger, and is the Source of everyone's.
type Registry struct {
	node   *node.Node
	ledger *blockchain.Ledger
	tunnel Tunnel
	state  *state.Dir // nil if nothing is to be remembered
	log    *zap.Logger
	feed   *Feed

	mu       sync.Mutex // guards the fields below
	wishes   wishes
	suffixes []string
	claims   map[ledgerKey]claim
	reader   reader
	judge    choice.Judge // of the claim to wishes.Label
	onTrial  bool         // that label is the host's name, which nobody asked for, and has not settled
	warnings []health.Warning
	closed   bool

	stop context.CancelFunc
	done sync.WaitGroup
}

// Join starts the registry of n, which is started. With a tunnel it claims a
// host name. It publishes again what an earlier run published, unless n is a
// command's own node: those take turns with one identity, and their names end
// with them.
func Join(n *node.Node, tunnel Tunnel) (*Registry, error) {
	ledger, err := n.Ledger()
	if err != nil {
		return nil, err
	}
	r := &Registry{
		node: n, ledger: ledger, tunnel: tunnel, log: n.Logger(), feed: NewFeed(&Directory{}),
		suffixes: allSuffixes(n, nil), claims: map[ledgerKey]claim{},
		reader: reader{live: inUse(ledger), self: n.ID(), network: n.Network().ID(), tunnel: tunnel, confirmed: n.Trust().ConfirmedNames},
	}
	if !r.transient() {
		r.state = n.State()
	}
	if r.wishes, _, err = state.Load[wishes](r.state, stateFile, stateVersion); errors.Is(err, state.ErrDamaged) {
		r.log.Warn("the remembered names are unreadable: publish them again with `edgevpn dns add`", zap.Error(err))
	} else if err != nil {
		return nil, err
	}
	if tunnel == nil || r.wishes.Name != n.Name() || protocol.CheckHostLabel(r.wishes.Label) != nil {
		r.wishes.Name, r.wishes.Label = "", ""
	}

	entries, unwatch := ledger.Watch(protocol.NamesBucket, protocol.DNSBucket, protocol.MachinesBucket, protocol.NodesBucket, protocol.EgressBucket)
	ctx, cancel := context.WithCancel(context.Background())
	r.stop = func() { cancel(); unwatch() }
	r.update(true)
	n.UseDNS(func() trust.DNS { return r.Directory() })
	r.done.Go(func() { r.run(ctx, entries) })
	return r, nil
}

func (r *Registry) transient() bool {
	return r.node.State() != nil && r.node.State().Role == state.RoleClient
}

func (r *Registry) run(ctx context.Context, entries <-chan struct{}) {
	synced := r.ledger.Synced()
	var addresses <-chan struct{}
	if r.tunnel != nil {
		addresses = r.tunnel.Changed()
	}
	granted, stop := r.node.Trust().Watch()
	defer stop()
	for sweep := false; ; {
		start := time.Now()
		host, again := r.update(sweep)
		sweep = false
		wake.Rest(ctx, start, 20, time.Second) // an update reads every name
		select {
		case <-ctx.Done():
			return
		case <-synced:
			// If the store was lost, peers have only now told us what we held.
			synced, sweep = nil, true
		case <-entries:
		case <-granted:
		case <-addresses:
		case <-host:
		case <-again:
		}
	}
}

// update is refreshLocked for the registry's own occasions. It returns what
// else than a change of entries calls for the next one.
func (r *Registry) update(sweep bool) (host <-chan struct{}, again <-chan time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return nil, nil
	}
	if r.refreshLocked(sweep) != nil {
		return nil, time.After(retryAfter)
	}
	if c, ok := r.claims[labelKey(r.wishes.Label)]; ok {
		host = c.Changed()
	}
	return host, r.judge.Again()
}

// refreshLocked brings the claims, the directory and the warnings in line with
// the wishes and the ledger.
func (r *Registry) refreshLocked(sweep bool) error {
	err := r.reconcileLocked()
	if sweep {
		err = errors.Join(err, r.sweepLocked())
	}
	r.reader.name = r.wishes.Name
	r.reader.suffixes, r.reader.granted = r.suffixes, r.node.Trust().Policy().Grants.Labels()
	d := r.reader.directory()
	d.Domain = r.node.Trust().Domain()
	for i, h := range d.Hosts {
		d.Hosts[i].Guest = peer.ID(h.ID) != r.node.ID() && r.node.Trust().IsGuest(peer.ID(h.ID))
	}
	if !d.equal(r.Directory()) {
		r.feed.Set(d)
	}

	warnings := r.diagnoseLocked(d)
	if err != nil {
		warnings = append(warnings, health.Warning{Code: "name-failed", Message: fmt.Sprintf("cannot claim this node's names, and keeps trying: %v", err)})
	}
	for _, w := range warnings {
		if !slices.Contains(r.warnings, w) {
			r.log.Warn("name problem", zap.String("code", w.Code), zap.String("detail", w.Message))
		}
	}
	r.warnings = warnings
	return err
}

// Refresh takes the ledger's latest changes in now, and not a moment later.
func (r *Registry) Refresh() { r.update(false) }

// Directory returns the live members' names.
func (r *Registry) Directory() *Directory { return r.feed.Directory() }

// Changed is closed when Directory next changes.
func (r *Registry) Changed() <-chan struct{} { return r.feed.Changed() }

// SetSuffixes gives the network's domains beside protocol.Domain, in the form
// of ParseDomain. Host names resolve below each, and a label has one owner in all.
func (r *Registry) SetSuffixes(suffixes []string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return ErrClosed
	}
	r.suffixes = allSuffixes(r.node, suffixes)
	return r.refreshLocked(false)
}

// allSuffixes returns protocol.Domain, the given ones, and a managed network's own domain.
func allSuffixes(n *node.Node, given []string) (all []string) {
	for _, suffix := range slices.Concat([]string{protocol.Domain}, given, []string{n.Trust().Domain()}) {
		if suffix != "" && !slices.Contains(all, suffix) {
			all = append(all, suffix)
		}
	}
	return all
}

// Warnings lists the names that this node wants and does not have.
func (r *Registry) Warnings() []health.Warning {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.warnings
}

// Close stops the registry. The ledger keeps a lasting node's names for its
// lease, so that a restart finds them waiting.
func (r *Registry) Close() (err error) {
	r.stop()
	r.done.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed = true
	for at, c := range r.claims {
		if r.transient() {
			err = errors.Join(err, c.Release())
		} else {
			c.Stop()
		}
		delete(r.claims, at)
	}
	return err
}
