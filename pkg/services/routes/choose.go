package routes

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/internal/iprange"
	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/pkg/health"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/vpn"
)

const (
	// MaxSubnets is how many subnets a node uses at once.
	MaxSubnets = 1024
	// maxProbed is how many routers a node watches at once.
	maxProbed = 64
)

// grants says who may offer what.
type grants interface {
	MayRoute(peer.ID, netip.Prefix) bool
	MayExit(peer.ID) bool
}

// situation is all that a choice depends on.
type situation struct {
	Config
	self     peer.ID
	managed  bool
	now      time.Time
	exits    []exitEntry // Config.Exit
	trusted  []peer.ID   // Config.AcceptFrom
	doubts   []error     // why names among those stand for nobody, although a member goes by them
	grants   grants
	offers   map[peer.ID]protocol.Routes // of the other live members
	mappings map[peer.ID]Mappings        // in those offers

	overlay []netip.Prefix
	spared  []platform.Spared
	lans    []platform.LAN
	// addresses are the host's own, with the lengths of their subnets.
	addresses []netip.Prefix
	// shielded says that a rule that opens the internet must not open those too.
	shielded bool
	others   platform.Policy
	// egress holds the interfaces that lead to each network on offer, unrouted says
	// why none does, and obstacles what else keeps the host from forwarding there.
	egress              map[netip.Prefix][]string
	unrouted, obstacles platform.Obstacles

	// current holds each subnet that has been accepted, with its last router if that is known.
	current map[netip.Prefix]peer.ID
	answers map[peer.ID]bool // to the last probe, of those that have had one
	runs    map[peer.ID]run  // of the same members
	history exitHistory
}

// choice is what follows from a situation.
type choice struct {
	offer    protocol.Routes
	subnets  vpn.Subnets
	plan     platform.Plan
	current  map[netip.Prefix]peer.ID
	probed   []peer.ID
	status   Status
	warnings []health.Warning

	exit exitHistory
	// measuring says that there are exits to choose among, once they have answered.
	measuring bool
	// again is when the choice may differ although nothing else has changed, or zero.
	again time.Time
}

func choose(in *situation) choice {
	out := choice{
		subnets: vpn.Subnets{Routers: map[netip.Prefix][]peer.ID{}, Served: map[netip.Prefix]bool{}},
		plan:    platform.Plan{Overlay: in.overlay, Spared: in.spared, Accept: in.Accept, UseExit: in.Exit != "", Egress: in.egress, Others: in.others, KeepSource: in.KeepSource},
		current: map[netip.Prefix]peer.ID{},
	}
	for _, doubt := range in.doubts {
		out.warn("name-unconfirmed", "%v", doubt)
	}
	out.plan.Attached = in.attached()
	out.serve(in)
	out.useExit(in)
	out.keepAccepted(in)
	out.useSubnets(in)
	out.closeOrphans(in)
	out.keepExitResolver()
	out.keepDirect(in)
	out.advise(in)
	return out
}

func (out *choice) warn(code, format string, args ...any) {
	if !slices.ContainsFunc(out.warnings, func(w health.Warning) bool { return w.Code == code }) {
		out.warnings = append(out.warnings, health.Warning{Code: code, Message: fmt.Sprintf(format, args...)})
	}
}

func (out *choice) probe(ids ...peer.ID) {
	for _, id := range ids {
		if len(out.probed) < maxProbed && !slices.Contains(out.probed, id) {
			out.probed = append(out.probed, id)
		}
	}
}

func (in *situation) silent(id peer.ID) bool {
	answered, probed := in.answers[id]
	return probed && !answered
}

// useSubnets picks a router for each subnet that this node accepts.
func (out *choice) useSubnets(in *situation) {
	offered := map[netip.Prefix][]peer.ID{}
	for _, subnet := range out.offer.Subnets {
		offered[subnet] = []peer.ID{in.self}
	}
	for _, id := range slices.Sorted(maps.Keys(in.offers)) {
		for _, subnet := range in.offers[id].Subnets {
			if routers := offered[subnet]; in.grants.MayRoute(id, subnet) && (routers == nil || routers[len(routers)-1] != id) {
				offered[subnet] = append(routers, id)
			}
		}
	}
	for i, name := range in.AcceptFrom {
		if len(in.offers[in.trusted[i]].Subnets) == 0 && in.trusted[i] != in.self {
			out.warn("router-unavailable", "%q is unknown, offline or offers no subnet: run it with --advertise-routes, or name another with --accept-routes-from", name)
		}
	}
	for _, subnet := range slices.SortedFunc(maps.Keys(offered), netip.Prefix.Compare) {
		route := Route{Subnet: subnet, Routers: types.PeerIDs(offered[subnet])}
		candidates := slices.DeleteFunc(slices.Clone(offered[subnet]), func(id peer.ID) bool {
			return len(in.AcceptFrom) > 0 && !slices.Contains(in.trusted, id)
		})
		_, accepted := out.current[subnet]
		switch {
		case offered[subnet][0] == in.self:
			route.State = types.RouteOffered
		case !in.Accept || len(candidates) == 0:
			route.State = types.RouteAvailable
		case in.isOwn(subnet):
			route.State = types.RouteLocal
		case !accepted && len(out.current) >= MaxSubnets: // so no flood of offers pushes out those in use
			route.State = types.RouteAvailable
			out.warn("too-many-routes", "members have offered more than %d subnets, and the rest are not used: name the routers with --accept-routes-from", MaxSubnets)
		case out.isLocal(in, subnet):
			route.State, out.current[subnet] = types.RouteLocal, candidates[0] // the host may leave that LAN
		default:
			route.Via, route.State = out.pick(in, subnet, candidates)
		}
		out.status.Subnets = append(out.status.Subnets, route)
	}
}

// keepAccepted carries over the subnets that the settings still accept. No member's
// silence ends one, or its traffic would leave by the default route.
func (out *choice) keepAccepted(in *situation) {
	allKnown := len(in.trusted) > 0 && !slices.Contains(in.trusted, "")
	for subnet, router := range in.current {
		dismissed := allKnown && router != "" && !slices.Contains(in.trusted, router)
		if in.Accept && !dismissed && !in.isOwn(subnet) {
			out.current[subnet] = router
		}
	}
}

// closeOrphans leads each accepted subnet that has no router into the tunnel, where it ends unless a wider one has.
func (out *choice) closeOrphans(in *situation) {
	out.plan.Closed = slices.SortedFunc(maps.Keys(out.current), netip.Prefix.Compare)
	out.subnets.Accepted = out.plan.Closed
	routed := slices.Clone(out.plan.Routes)
	var orphans []netip.Prefix
	for _, subnet := range out.plan.Closed {
		if !iprange.Within(subnet, routed...) && !out.isLocal(in, subnet) {
			orphans, out.subnets.Routers[subnet] = append(orphans, subnet), nil
		}
	}
	if len(orphans) > 0 {
		out.warn("subnet-unavailable", "no member offers %s any more (%d such subnets), so its traffic is held back: "+
			"start its router, or turn --accept-routes off and on to forget it", orphans[0], len(orphans))
	}
	out.plan.Routes = slices.SortedFunc(slices.Values(slices.Concat(routed, orphans)), netip.Prefix.Compare)
}

// pick stays with a router for as long as it answers, since connections do not survive a change.
func (out *choice) pick(in *situation, subnet netip.Prefix, candidates []peer.ID) (types.PeerID, State) {
	router := in.current[subnet]
	if !slices.Contains(candidates, router) {
		router = candidates[0]
	}
	if i := slices.IndexFunc(candidates, func(id peer.ID) bool { return in.answers[id] }); i >= 0 && in.silent(router) {
		router = candidates[i]
	}
	state := types.RouteInUse
	if len(candidates) > 1 {
		out.probe(router)
	}
	if in.silent(router) {
		state = types.RouteUnreachable
		out.probe(candidates...)
	}
	out.current[subnet] = router
	out.plan.Routes = append(out.plan.Routes, subnet)
	out.subnets.Routers[subnet] = append([]peer.ID{router}, slices.DeleteFunc(candidates, func(id peer.ID) bool { return id == router })...)
	return types.PeerID(router), state
}
