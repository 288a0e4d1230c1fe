package compat035

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/internal/text"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/blockchain/merge"
	"github.com/mudler/edgevpn/pkg/health"
	"github.com/mudler/edgevpn/pkg/node/wire"
	"github.com/mudler/edgevpn/pkg/protocol"
)

const maxNamed = 8 // peers in one warning

const (
	reasonUnsigned = "it runs EdgeVPN 0.35 and sends unsigned entries: upgrade it"
	reasonOff      = "it runs with ownership off: restart it with EDGEVPNOWNERSHIP=observe"
)

// Peers lists the 0.35 peers by ID.
func (w *Wire) Peers() (peers []types.LegacyPeer) {
	ids := slices.Collect(maps.Keys(*w.admitted.Load()))
	for _, p := range w.ledger.LiveOwners() {
		if _, beats := w.ledger.Held(protocol.HealthcheckBucket, p.String()); beats && !w.Carries(p) && !w.isNative(p) {
			ids = append(ids, p)
		}
	}
	if len(ids) == 0 {
		return nil
	}
	slices.Sort(ids)
	names := w.names()
	for _, p := range ids {
		old := w.admittedPeer(p)
		peers = append(peers, types.LegacyPeer{ID: types.PeerID(p), Name: names[p], Connected: old != nil && w.connection(old) != nil})
	}
	return peers
}

// names returns what peers call themselves, which is for display only.
func (w *Wire) names() map[peer.ID]string {
	names := map[peer.ID]string{}
	for _, r := range slices.Concat(w.ledger.Bucket(protocol.MachinesBucket), w.ledger.Bucket(protocol.NodesBucket)) {
		var v struct{ Hostname, Name string }
		if r.Value.Unmarshal(&v) == nil {
			names[r.Owner] = fmt.Sprintf("%.*s", protocol.MaxLabelLength, cmp.Or(v.Name, v.Hostname))
		}
	}
	return names
}

// Rollout returns nil for a network that has finished one, or never had any.
func (w *Wire) Rollout() *types.Rollout {
	r := &types.Rollout{InTheWay: []types.Blocker{}, Peers: append([]types.LegacyPeer{}, w.Peers()...)}
	if reasons := w.blockers(); len(reasons) > 0 {
		names := w.names()
		for _, p := range slices.Sorted(maps.Keys(reasons)) {
			r.InTheWay = append(r.InTheWay, types.Blocker{ID: types.PeerID(p), Name: names[p], Reason: reasons[p]})
		}
	}
	if r.SafeToEnforce = len(r.InTheWay) == 0; r.SafeToEnforce && len(r.Peers) == 0 && w.ledger.Mode() == blockchain.Enforce {
		return nil
	}
	return r
}

func (w *Wire) blockers() map[peer.ID]string {
	reasons := map[peer.ID]string{}
	for _, f := range w.ledger.Flawed() {
		switch {
		case f.Reason != merge.Unsigned:
			reasons[f.Owner] = fmt.Sprintf("its entry %q would be dropped, because %v: delete or correct that", f.Bucket+"/"+f.Key, f.Reason)
		// A node that has been replaced leaves these two behind for a lease.
		case f.Bucket != protocol.HealthcheckBucket && f.Bucket != protocol.UsersBucket && !w.isNative(f.Owner):
			reasons[f.Owner] = reasonUnsigned
		}
	}
	for _, p := range w.ledger.LiveOwners() {
		if w.ledger.ModeOf(p) == blockchain.Off && w.isNative(p) {
			reasons[p] = reasonOff
		}
	}
	for _, p := range w.unsigned() {
		reasons[p] = reasonUnsigned
	}
	return reasons
}

// unsigned lists the peers that write bare values, and are still there.
func (w *Wire) unsigned() (peers []peer.ID) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for p, old := range w.peers {
		// One that we have heard only through others has no connection to lose.
		if w.isListener(old) && old.said.unsigned && (w.connection(old) != nil || old.conn.Load() == nil && time.Since(old.heard) < recently) {
			peers = append(peers, p)
		}
	}
	slices.Sort(peers)
	return peers
}

// Warnings returns what goes wrong between this node and the 0.35 peers.
func (w *Wire) Warnings() (warnings []health.Warning) {
	warn := func(code, format string, args ...any) {
		warnings = append(warnings, health.Warning{Code: code, Message: fmt.Sprintf(format, args...)})
	}
	if peers := w.unsigned(); len(peers) > 0 && w.ledger.Mode() == blockchain.Enforce {
		warn("legacy-unsigned", "this node enforces ownership, so it ignores the unsigned entries of %s, and no traffic passes: "+
			"restart it with EDGEVPNOWNERSHIP=observe until they are upgraded", some(peers))
	}
	for _, address := range w.ledger.Claimed(protocol.MachinesBucket) {
		if wait, waiting := w.addressWait(address); waiting {
			warn("address-waiting", "peers that enforce ownership give %s to another identity. If that was this host's before the upgrade, "+
				"they will accept this node in about %s; --privkey-cache avoids the wait", address, wait.Round(time.Second))
		}
	}
	if peers := w.gated(); len(peers) > 0 {
		warn("legacy-gated", "--peergate keeps out %s, which seem to run EdgeVPN 0.35 and so cannot prove a key: "+
			"list each that is yours with `edgevpn ledger put trustzone PEER_ID ok`", some(peers))
	}
	if w.truncated.Load() && len(*w.admitted.Load()) > 0 {
		warn("legacy-truncated", "the ledger is too large for the 0.35 wire, so those peers get only its latest entries: upgrade them")
	}
	for _, bucket := range []string{protocol.ServicesBucket, protocol.FilesBucket} {
		if names := w.offered(bucket); len(names) > 1 && (w.memberCalled.Load() || len(w.Peers()) > 0) {
			warn("legacy-ambiguous", "this node offers the %s %q, and a 0.35 peer cannot say which it wants, so it gets none: "+
				"give each command the token, and it runs a node of its own", bucket, names)
		}
	}
	return warnings
}

// NameWarnings is for a node that serves DNS to other hosts. Under 0.35 any name
// could be published, so while w has peers it tells of one that is outside the
// domains which the node answers for.
func NameWarnings(w wire.Members, published, domains []string) []health.Warning {
	if len(w.Peers()) == 0 {
		return nil
	}
	for _, name := range published {
		if !slices.ContainsFunc(domains, func(domain string) bool { return strings.HasSuffix("."+name, "."+domain) }) {
			return []health.Warning{{Code: "legacy-dns", Message: fmt.Sprintf(
				"%s is published, but a name outside %s resolves only in a domain that this node allows: if it is yours, add --dns-allow %s",
				name, protocol.Domain, strings.TrimPrefix(name, "*."))}}
		}
	}
	return nil
}

// addressWait returns how long enforcing peers will keep an address of ours for a 0.35 peer.
func (w *Wire) addressWait(address string) (wait time.Duration, waiting bool) {
	if former, found := w.ledger.Predecessor(protocol.MachinesBucket, address); found && !w.isNative(former) &&
		slices.ContainsFunc(w.ledger.LiveOwners(), func(p peer.ID) bool { return w.isNative(p) && w.ledger.ModeOf(p) == blockchain.Enforce }) {
		wait, waiting = w.ledger.Remaining(former), true
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, old := range *w.admitted.Load() {
		if until := time.Until(old.said.withheld[address]); until > 0 && w.connection(old) != nil {
			wait, waiting = max(wait, until), true
		}
	}
	return wait, waiting
}

func some(peers []peer.ID) string { return text.List(peers, maxNamed) }
