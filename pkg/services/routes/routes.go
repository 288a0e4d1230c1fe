// Package routes carries traffic beyond the members: to the subnets that some
// of them offer, and to the internet through an exit node.
//
// An offer is the member's entry in the routes bucket. From the live offers, its
// own settings and the host's networks, each node chooses (choose.go) what its
// tunnel carries, and package platform sets the kernel up to match.
package routes

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/health"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services/dns"
	"github.com/mudler/edgevpn/pkg/vpn"
)

// recheckInterval is how soon what others remove from the host is put back.
const recheckInterval = 5 * time.Second

// Config says what a node offers and uses. The zero value is nothing.
type Config struct {
	// Offer needs a tunnel with an interface on the host.
	Offer protocol.Routes
	// Real holds the subnet on this side for each of Offer that members know by another prefix.
	Real Mappings
	// KeepSource lets the offered subnets see the members' own addresses, so they need a route back.
	KeepSource bool
	// Accept uses the subnets that others offer: all, or those of AcceptFrom.
	Accept     bool
	AcceptFrom []string
	// Exit says which member takes all other traffic: a list with commas, in order of preference. An entry
	// is "tag:NAME", "auto" or, like those of AcceptFrom, a name, an overlay address or a peer ID.
	Exit string
}

func (c Config) idle() bool { return !c.Accept && c.Exit == "" && isEmpty(c.Offer) }

func isEmpty(offer protocol.Routes) bool { return !offer.Exit && len(offer.Subnets) == 0 }

// Service holds one node's routes.
type Service struct {
	node   *node.Node
	ledger *blockchain.Ledger
	tunnel *vpn.VPN
	names  dns.Source
	host   platform.Routing // nil for a tunnel without an interface on the host
	block  *Block           // nil unless the node is an installed service
	log    *zap.Logger

	mu        sync.Mutex // guards the fields below, and orders changes to the host
	config    *Config    // nil before the first Configure and after Close
	running   bool       // a Configure has succeeded
	explained bool       // the log has said how to lift the block
	members   memberNames
	stored    memberNames              // in exitFile
	current   map[netip.Prefix]peer.ID // the accepted subnets, each with its last router
	subnets   vpn.Subnets              // as the tunnel has them
	exitNames []string                 // the entries of the settings' Exit that are for one member
	exit      exitHistory
	again     time.Time // as in choice
	announced announcement
	resolvers exitResolvers
	links     links
	obstacles platform.Obstacles // as the host last gave them
	unwatch   func()             // nil unless the host's firewall is being watched

	offering atomic.Bool // the settings hold an offer

	prober *prober
	view   atomic.Pointer[view]
	viewed wake.Signal // a new choice is in view
	wake   chan struct{}
	stop   context.CancelFunc
	done   sync.WaitGroup
}

// view is the service's state as other goroutines see it.
type view struct {
	status    Status
	warnings  []health.Warning
	measuring bool
}

// Start returns the routes of n, whose tunnel has started. Nothing changes
// before Configure. A node that uses routes on its host needs node.WithMark.
func Start(n *node.Node, tunnel *vpn.VPN, names dns.Source) (*Service, error) {
	ledger, err := n.Ledger()
	if err != nil {
		return nil, err
	}
	s := &Service{node: n, ledger: ledger, tunnel: tunnel, names: names, log: n.Logger(), wake: make(chan struct{}, 1)}
	if err := s.loadExit(); err != nil {
		return nil, err
	}
	var monitor platform.Monitor
	if name := tunnel.Interface(); name != "" {
		if s.host, err = openRouting(name, n.State(), s.log); err != nil {
			return nil, err
		}
		monitor, _ = platform.OpenMonitor() // where the host has one, no interface opens without it
	}
	s.view.Store(&view{})
	ctx, stop := context.WithCancel(context.Background())
	s.stop, s.prober = stop, newProber(ctx, tunnel, s.wakeUp)
	s.done.Go(func() { s.run(ctx) })
	if monitor != nil {
		s.done.Go(func() { monitor.Run(ctx, func(bool) { s.wakeUp() }) })
	}
	return s, nil
}

// Keep makes the service maintain b, which Close leaves in place. It comes before Configure.
func (s *Service) Keep(b *Block) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.block, s.current = b, b.accepted()
}

// followsHostLocked reports whether anything depends on the host's networks and firewall.
func (s *Service) followsHostLocked(c *Config) bool { return !c.idle() || s.block != nil }

// Configure changes the settings in one step, so no packet passes beside an
// exit that both the old and the new ones name. After an error, call it again or Close.
func (s *Service) Configure(c Config) error {
	if err := c.Check(s.host != nil); err != nil {
		return err
	}
	viewed, stop := s.viewed.Watch()
	defer stop()
	wasRunning, err := s.configure(c)
	// A change is in effect only once there is an exit. A start has more to wait for, and does so elsewhere.
	ctx, cancel := context.WithTimeout(context.Background(), 2*probeTimeout)
	defer cancel()
	for waiting := err == nil && wasRunning; waiting && s.view.Load().measuring; {
		waiting = wake.Wait(ctx, viewed)
	}
	return err
}

func (s *Service) configure(c Config) (wasRunning bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.host != nil && s.followsHostLocked(&c) && s.unwatch == nil {
		s.unwatch = watchForwarding(s.wakeUp, s.offering.Load)
	}
	if s.config == nil || s.config.Exit != c.Exit {
		s.exit = exitHistory{}
	}
	entries, _ := s.parseExits(c.Exit) // Check has passed
	s.config, s.members = &c, s.members.only(append(namesIn(entries), c.AcceptFrom...))
	s.links = links{}
	s.offering.Store(!isEmpty(c.Offer))
	defer s.wakeUp()
	wasRunning, err = s.running, s.reconcileLocked()
	s.running = s.running || err == nil
	return wasRunning, err
}

// Check reports settings that contradict each other, or that need an interface on the host.
func (c Config) Check(onHost bool) error { return c.checkOn(platform.This, onHost) }

func (c Config) checkOn(system platform.System, onHost bool) error {
	switch lacking := system != platform.Linux; {
	case lacking && len(c.Offer.Subnets) > 0:
		return system.NeedsLinux("being a router (--advertise-routes)", "offer the subnet from a member that runs Linux")
	case lacking && c.Offer.Exit:
		return system.NeedsLinux("being an exit node (--advertise-exit)", "use a member that runs Linux, or offer a proxy with --egress")
	case lacking && onHost && c.Exit != "":
		return system.NeedsLinux("using an exit node for the whole host (--exit-node)", "add --userspace and --userspace-proxy, and point programs at that proxy")
	case c.Offer.Exit && c.Exit != "":
		return errors.New("an exit node cannot use another: give --advertise-exit or --exit-node, not both")
	case !onHost && !isEmpty(c.Offer):
		return errors.New("--advertise-routes and --advertise-exit need the host's kernel: leave out --userspace, or offer a proxy with --egress")
	}
	_, err := parseExits(c.Exit, nil)
	return cmp.Or(err, c.Offer.Check(), c.Real.check(c.Offer.Subnets))
}

func (s *Service) wakeUp() { wake.Up(s.wake) }

func (s *Service) run(ctx context.Context) {
	offers, stopOffers := s.ledger.Watch(protocol.RoutesBucket)
	defer stopOffers()
	grants, stopGrants := s.node.Trust().Watch()
	defer stopGrants()
	addresses, stopAddresses := s.tunnel.WatchAddresses()
	defer stopAddresses()
	for {
		var recheck <-chan time.Time
		var renamed <-chan struct{}
		s.mu.Lock()
		if s.config != nil {
			if !s.config.idle() {
				renamed = s.names.Changed()
			}
			if err := s.reconcileLocked(); err != nil || s.followsHostLocked(s.config) {
				recheck = time.After(s.recheckInLocked())
			}
		}
		s.mu.Unlock()
		select {
		case <-ctx.Done():
			return
		case <-offers:
		case <-grants:
		case <-addresses:
		case <-renamed:
		case <-recheck:
		case <-s.wake:
		}
		// However fast a member changes its offer, the host changes a few times a second.
		select {
		case <-ctx.Done():
		case <-time.After(100 * time.Millisecond):
		}
	}
}

func (s *Service) recheckInLocked() time.Duration {
	if s.again.IsZero() {
		return recheckInterval
	}
	return min(recheckInterval, time.Until(s.again))
}

// reconcileLocked brings the tunnel, the host and the ledger in line with the settings.
func (s *Service) reconcileLocked() error {
	s.again = time.Time{}
	in, err := s.surveyLocked()
	if err == nil {
		var out choice
		out, err = s.applyLocked(in)
		if !maps.Equal(in.obstacles, s.obstacles) { // only the attempt has shown what the host can forward
			out, err = s.applyLocked(in)
		}
		// Members hear of an offer only while it works.
		err = errors.Join(err, s.announceLocked(announcement{out.offer, in.Real.of(out.offer.Subnets)}))
		s.explainShutOutLocked(&out)
		s.logWithdrawal(s.view.Load().warnings, out.warnings)
		s.logChanges(s.view.Load().status, out.status)
		s.view.Store(&view{out.status, out.warnings, out.measuring})
		s.viewed.Raise()
	}
	if err != nil {
		v := *s.view.Load()
		failure := health.Warning{Code: "routes-failed", Message: "cannot set the routes, and keeps trying: " + err.Error()}
		v.warnings = append(slices.DeleteFunc(slices.Clone(v.warnings), func(w health.Warning) bool { return w.Code == failure.Code }), failure)
		s.view.Store(&v)
	}
	return err
}

func (s *Service) applyLocked(in *situation) (out choice, err error) {
	in.obstacles = s.obstacles
	out = choose(in)
	s.keepBlockLocked(&out)
	s.current, s.exit, s.again = out.current, out.exit, out.again
	s.prober.follow(out.probed)
	if !reflect.DeepEqual(out.subnets, s.subnets) {
		s.subnets = out.subnets
		s.tunnel.SetSubnets(out.subnets)
	}
	if s.host == nil {
		return out, nil
	}
	var serving []netip.Prefix
	if out.plan.OfferExit {
		serving = in.overlay
	}
	s.resolvers.sharedHost.Store(slices.ContainsFunc(in.lans, func(lan platform.LAN) bool { return platform.IsTunnel(lan.Interface) }))
	out.plan.Resolvers, err = s.resolvers.serve(serving, s.hiddenDomains)
	err = errors.Join(s.host.Apply(out.plan), err)
	s.obstacles = s.host.Obstacles()
	return out, err
}

func (s *Service) announceLocked(offer announcement) error {
	self := s.node.ID().String()
	if isEmpty(offer.Routes) {
		// An earlier run's offer may also come back from a peer.
		if _, held := s.ledger.GetKey(protocol.RoutesBucket, self); held || !isEmpty(s.announced.Routes) {
			if err := s.ledger.Release(protocol.RoutesBucket, self); err != nil {
				return err
			}
		}
	} else if !reflect.DeepEqual(offer, s.announced) {
		value, err := blockchain.Marshal(offer)
		if err != nil {
			return err
		}
		if _, err := s.ledger.Hold(protocol.RoutesBucket, self, value); err != nil {
			return err
		}
	}
	s.announced = offer
	return nil
}

// Status returns the offers that this node knows of, and what it makes of them.
func (s *Service) Status() Status { return s.view.Load().status }

// Warnings lists what keeps the routes from being as the settings say.
func (s *Service) Warnings() []health.Warning { return s.view.Load().warnings }

// Close withdraws the node's offer, and leaves the host as it was found.
func (s *Service) Close() error {
	s.stop()
	s.done.Wait()
	s.prober.wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.unwatch != nil {
		s.unwatch()
		s.unwatch = nil
	}
	if s.block != nil && s.block.record.Diverts() {
		s.log.Warn("traffic for the exit or the accepted subnets stays blocked while the service is stopped", zap.String("to lift that", s.block.Advice))
	}
	// After a start that has failed, an exit that a crashed run used still holds traffic back.
	if s.config == nil || !s.running && s.config.Exit != "" && s.host != nil && s.host.FoundBlocked() {
		return nil
	}
	s.config = nil
	// The host's routes still lead into the tunnel, where no member's claim may draw their traffic.
	nowhere := map[netip.Prefix][]peer.ID{}
	for network := range s.subnets.Routers {
		nowhere[network] = nil
	}
	s.tunnel.SetSubnets(vpn.Subnets{Routers: nowhere})
	_, err := s.resolvers.serve(nil, nil)
	err = errors.Join(err, s.announceLocked(announcement{}))
	if s.host != nil {
		err = errors.Join(err, s.host.Apply(platform.Plan{}))
	}
	return err
}
