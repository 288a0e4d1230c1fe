package devices

import (
	"errors"
	"fmt"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/blockchain"
	ledgerpolicy "github.com/mudler/edgevpn/pkg/blockchain/policy"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services/internal/choice"
)

// ledgerKey is one key of the ledger, as claimed for one device.
type ledgerKey struct {
	bucket, key string
	device      peer.ID
}

func (s *Service) addressKey(d device) ledgerKey {
	return ledgerKey{protocol.MachinesBucket, d.Address.String(), s.id(d)}
}

func (s *Service) nameKey(d device) ledgerKey {
	return ledgerKey{protocol.NamesBucket, d.Name, s.id(d)}
}

// entries returns what the ledger is to say of the devices.
func (s *Service) entries(members []device) map[ledgerKey]blockchain.Data {
	self, all := s.node.ID().String(), map[ledgerKey]blockchain.Data{}
	for _, d := range members {
		ref := protocol.DeviceRef(s.id(d).String())
		// Plain types always encode.
		all[s.addressKey(d)], _ = blockchain.Marshal(protocol.Machine{PeerID: self, Hostname: d.Name, Address: d.Address.String(), Withheld: true, Device: ref})
		all[s.nameKey(d)], _ = blockchain.Marshal(protocol.Name{PeerID: self, Published: true, Device: ref})
	}
	return all
}

// holder returns whom the ledger gives a key: a member, a device, or "".
func (s *Service) holder(at ledgerKey) peer.ID {
	owner, _ := s.ledger.Holder(at.bucket, at.key)
	value, _ := s.ledger.GetKey(at.bucket, at.key)
	return ledgerpolicy.DeviceIn(value).Or(owner)
}

// claimLocked holds the entries of just these devices.
func (s *Service) claimLocked(members []device, sweep bool) (err error) {
	wanted := s.entries(members)
	for at, c := range s.claims {
		if wanted[at] != "" {
			continue
		}
		if failure := c.Release(); failure != nil {
			err = errors.Join(err, fmt.Errorf("give up %s: %w", at.key, failure))
		} else {
			delete(s.claims, at)
		}
	}
	if sweep {
		err = errors.Join(err, s.sweep(wanted))
	}
	for at, value := range wanted {
		// The node's own address and name come first.
		if s.holder(at) == s.node.ID() {
			delete(s.claims, at)
			continue
		}
		if c := s.claims[at]; c != nil && c.State() != blockchain.ClaimReleased {
			continue
		}
		if c, failure := s.ledger.Hold(at.bucket, at.key, value); failure != nil {
			err = errors.Join(err, fmt.Errorf("claim %s: %w", at.key, failure))
		} else {
			s.claims[at] = c
		}
	}
	return err
}

// sweep gives up the entries of devices that this node no longer has.
func (s *Service) sweep(wanted map[ledgerKey]blockchain.Data) (err error) {
	for _, r := range slices.Concat(s.ledger.Bucket(protocol.MachinesBucket), s.ledger.Bucket(protocol.NamesBucket)) {
		if r.Owner != s.node.ID() {
			continue
		}
		if id, isDevice := ledgerpolicy.DeviceIn(r.Value).Of(r.Owner); isDevice && wanted[ledgerKey{r.Bucket, r.Key, id}] == "" {
			err = errors.Join(err, choice.Release(s.ledger, r.Bucket, r.Key))
		}
	}
	return err
}
