package dns

import (
	"errors"
	"fmt"
	"maps"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/blockchain"
	ledgerpolicy "github.com/mudler/edgevpn/pkg/blockchain/policy"
	"github.com/mudler/edgevpn/pkg/node/state"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services/internal/choice"
)

// ledgerKey is one key of one of the ledger's buckets.
type ledgerKey struct{ bucket, key string }

func labelKey(label string) ledgerKey { return ledgerKey{protocol.NamesBucket, label} }
func nameKey(name string) ledgerKey   { return ledgerKey{protocol.DNSBucket, name} }

// claim is one that the registry holds, and the value that it holds it with.
type claim struct {
	*blockchain.Claim
	value blockchain.Data
}

// reconcileLocked holds every key that the wishes need, and gives up the rest.
func (r *Registry) reconcileLocked() error {
	next := r.wishes
	next.Published = maps.Clone(next.Published)
	maps.DeleteFunc(next.Published, func(name string, _ protocol.DNSRecords) bool {
		label, _ := topLabel(name, r.suffixes)
		return r.isLocked(nameKey(name), blockchain.ClaimReleased) ||
			label != r.wishes.Label && r.isLocked(labelKey(label), blockchain.ClaimReleased)
	})
	if r.tunnel != nil {
		next.Name, next.Label = r.node.Name(), r.chooseLabelLocked()
	}
	var err error
	if next.Label != r.wishes.Label || len(next.Published) != len(r.wishes.Published) {
		// A name that cannot be remembered is still better than none.
		err = state.Save(r.state, stateFile, stateVersion, next)
		r.wishes = next
	}

	needed := map[ledgerKey]bool{}
	hold := func(at ledgerKey, value any) {
		needed[at] = true
		err = errors.Join(err, r.holdLocked(at, value))
	}
	self := r.node.ID().String()
	if r.wishes.Label != "" {
		hold(labelKey(r.wishes.Label), protocol.Name{PeerID: self})
	}
	if label := r.exitLabel(); label != "" {
		hold(labelKey(label), protocol.Name{PeerID: self, Published: true})
	}
	for name, records := range r.wishes.Published {
		label, inside := topLabel(name, r.suffixes)
		if inside && !needed[labelKey(label)] && protocol.CheckHostLabel(label) == nil {
			hold(labelKey(label), protocol.Name{PeerID: self, Published: true})
		}
		// Without the label, our entry would only be in its owner's way.
		if !inside || needed[labelKey(label)] && !r.isLocked(labelKey(label), blockchain.ClaimRefused) {
			hold(nameKey(name), records)
		}
	}
	for at, c := range r.claims {
		if needed[at] {
			continue
		}
		if failure := c.Release(); failure != nil {
			err = errors.Join(err, fmt.Errorf("give up %s: %w", at.key, failure))
		} else {
			delete(r.claims, at)
		}
	}
	return err
}

// exitLabel returns the label that an exit without a tunnel holds, so that users
// can choose it by name, or "". It never asks for one that another member has.
func (r *Registry) exitLabel() string {
	if _, isExit := r.ledger.GetKey(protocol.EgressBucket, r.node.ID().String()); !isExit || r.tunnel != nil {
		return ""
	}
	if label := protocol.PlainLabel(r.node.Name()); r.rival(labelKey(label)) == "" {
		return label
	}
	return ""
}

// isLocked reports whether the registry has a claim to that key in that state.
func (r *Registry) isLocked(at ledgerKey, state blockchain.ClaimState) bool {
	c, ok := r.claims[at]
	return ok && c.State() == state
}

func (r *Registry) holdLocked(at ledgerKey, value any) error {
	data, err := blockchain.Marshal(value)
	if err != nil || r.claims[at].value == data {
		return err
	}
	held, err := r.ledger.Hold(at.bucket, at.key, data)
	if err != nil {
		return fmt.Errorf("claim %s: %w", at.key, err)
	}
	r.claims[at] = claim{held, data}
	return nil
}

// chooseLabelLocked returns the host name to claim now. A node stays with the
// one it has, even when the plain one falls free: a name that moved from one
// host to another by itself would send people to the wrong one.
func (r *Registry) chooseLabelLocked() string {
	present, plain := r.wishes.Label, protocol.PlainLabel(r.node.Name())
	if r.grantee(labelKey(plain)) == r.node.ID() && r.node.Trust().CheckWrite(protocol.NamesBucket, plain) == nil {
		return plain
	}
	c, held := r.claims[labelKey(present)]
	if present != "" && (!held || r.staysLocked(c)) {
		return present
	}
	r.judge, r.onTrial = choice.Judge{}, present == "" && !r.node.Named()
	if present != plain && r.isLocked(labelKey(present), blockchain.ClaimReleased) {
		// The user asks for the plain name. If that is taken, this one will still do.
		delete(r.claims, labelKey(present))
		present = ""
	}
	taken := func(label string) bool {
		return label == present || r.rival(labelKey(label)) != "" || r.node.Trust().CheckWrite(protocol.NamesBucket, label) != nil
	}
	if !taken(plain) && (!r.onTrial || !r.ledger.Vacated(protocol.NamesBucket, plain)) {
		return plain
	}
	r.onTrial = false
	return protocol.FreeLabel(plain, r.node.ID(), taken)
}

// staysLocked reports whether the node keeps its claim to a host name. One that
// the user did not ask for is given up if it turns out to have been a recent member's.
func (r *Registry) staysLocked(c claim) bool {
	if r.onTrial && c.Vacated() {
		return false
	}
	r.onTrial = r.onTrial && c.State() != blockchain.ClaimEstablished
	return r.inDoubt(c) || !r.judge.Lost(c, r.node.ID())
}

// inDoubt reports whether a claim waits only for the dial that tells whether its holder is dead.
func (r *Registry) inDoubt(c claim) bool {
	holder := c.Holder()
	return c.State() == blockchain.ClaimRefused && holder != "" && r.rival(labelKey(r.wishes.Label)) == ""
}

// rival returns the other member that has the key, or for which it waits, or "".
func (r *Registry) rival(at ledgerKey) peer.ID {
	if owner := r.grantee(at); owner != "" && owner != r.node.ID() {
		return owner
	}
	if holder, _ := r.ledger.Holder(at.bucket, at.key); holder != r.node.ID() {
		return holder
	}
	value, _ := r.ledger.GetKey(at.bucket, at.key)
	device, _ := ledgerpolicy.DeviceIn(value).Of(r.node.ID())
	return device
}

// sweepLocked gives up what this identity held or lost in earlier runs and wants no
// more. A lasting node's entries in the dns bucket stay: the user may have put
// them there directly.
func (r *Registry) sweepLocked() (err error) {
	buckets := []string{protocol.NamesBucket}
	if r.transient() {
		buckets = append(buckets, protocol.DNSBucket)
	}
	for _, bucket := range buckets {
		keys := r.ledger.Refused(bucket)
		for _, record := range r.ledger.Bucket(bucket) {
			if record.Owner == r.node.ID() && ledgerpolicy.DeviceIn(record.Value) == "" {
				keys = append(keys, record.Key)
			}
		}
		for _, key := range keys {
			if _, wanted := r.claims[ledgerKey{bucket, key}]; !wanted {
				err = errors.Join(err, choice.Release(r.ledger, bucket, key))
			}
		}
	}
	return err
}
