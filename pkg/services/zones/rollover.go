package zones

import (
	"bytes"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/miekg/dns"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services/zones/zone"
	"github.com/mudler/edgevpn/pkg/trust"
)

// A rollover is by double signature: the new key is published beside the old, and both sign every set.
// A validator can then hold either DS record. The old key goes on the operator's word, since no node can see the parent.

// maxSigningKeys bounds the keys of rollovers that began before the one before had finished.
const maxSigningKeys = 4

func (d *definition) rollover() *types.Rollover {
	if d.Rollover == nil {
		return nil
	}
	// An owner can write any time, and JSON has none beyond the year 9999.
	at := func(seconds int64) time.Time { return time.Unix(min(max(seconds, 0), 1<<36), 0).UTC() }
	r := &types.Rollover{ReplaceAfter: at(d.Rollover.Published), FinishAfter: at(d.Rollover.Signed)}
	r.DS, r.DNSKEY = d.describeKey(d.Rollover.Keys[len(d.Rollover.Keys)-1])
	return r
}

// publicKeys lists the signing keys, oldest first.
func (d *definition) publicKeys() [][]byte {
	switch {
	case d.DNSKEY == nil:
		return nil
	case d.Rollover == nil:
		return [][]byte{d.DNSKEY}
	}
	return append([][]byte{d.DNSKEY}, d.Rollover.Keys...)
}

// privateKeys returns the private halves of the signing keys, as far as they are among some secrets.
func (d *definition) privateKeys(k secrets) (keys [][]byte) {
	held := append([][]byte{k.DNSSEC}, k.Next[:min(len(k.Next), maxSigningKeys)]...)
	for _, public := range d.publicKeys() {
		if i := slices.IndexFunc(held, func(private []byte) bool { return len(public) > 0 && bytes.Equal(zone.PublicKey(private), public) }); i >= 0 {
			keys = append(keys, held[i])
		}
	}
	return keys
}

func (a *amendment) signingKeys() [][]byte { return (&definition{Zone: a.Zone}).privateKeys(a.secrets) }

// setSigningKeys makes these private keys the zone's, oldest first.
func (a *amendment) setSigningKeys(keys [][]byte) {
	a.DNSSEC, a.DNSKEY, a.Next, a.Rollover = nil, nil, nil, nil
	if len(keys) > 0 {
		a.DNSSEC, a.DNSKEY = keys[0], zone.PublicKey(keys[0])
	}
	if len(keys) > 1 {
		a.Next, a.Rollover = keys[1:], new(protocol.ZoneRollover)
		for _, private := range a.Next {
			a.Rollover.Keys = append(a.Rollover.Keys, zone.PublicKey(private))
		}
	}
}

// addSigningKey starts a rollover. The keys of one that is under way stay, since the parent may have any of them.
func (a *amendment) addSigningKey() error {
	keys := a.signingKeys()
	if len(keys) == maxSigningKeys {
		keys = slices.Delete(keys, 1, 2)
	}
	private, _, err := zone.GenerateKey()
	if err != nil {
		return err
	}
	if a.setSigningKeys(append(keys, private)); a.Rollover != nil {
		published, signed := a.zoneState.latest.Load().cacheTimes()
		a.Rollover.Published, a.Rollover.Signed = time.Now().Add(published).Unix(), time.Now().Add(signed).Unix()
	}
	return nil
}

// cacheTimes returns for how long a secondary and then a cache may hand out this snapshot's keys, and any of its records.
func (e *snapshot) cacheTimes() (keys, records time.Duration) {
	keyTTL, refresh := zone.DNSKEY(e.Origin(), nil).Hdr.Ttl, uint32(0)
	longest := keyTTL
	if e.zone != nil {
		for rr := range e.zone.Records() {
			longest = max(longest, rr.Header().Ttl)
			if soa, ok := rr.(*dns.SOA); ok {
				refresh = soa.Refresh
			} else if rr.Header().Rrtype == dns.TypeDNSKEY {
				keyTTL = max(keyTTL, rr.Header().Ttl)
			}
		}
	}
	within := func(ttl uint32) time.Duration {
		return min((time.Duration(ttl)+time.Duration(refresh))*time.Second, zone.Lifetime)
	}
	return within(keyTTL), within(longest)
}

// StartRollover gives a signed zone of this node's a new key beside the old, unless it has one.
func (s *Service) StartRollover(name string) (types.Zone, error) {
	return s.amend(name, func(a *amendment) error {
		if a.DNSKEY == nil {
			return fail(ErrInvalid, "%s is not signed: `edgevpn zone sign` gives it a key", a.zoneState.name)
		} else if a.zoneState.Rollover != nil {
			return errUnchanged
		}
		return a.addSigningKey()
	})
}

// FinishRollover destroys all of a zone's signing keys but the newest. Unless
// forced, it refuses while caches may have records that only the others have signed.
func (s *Service) FinishRollover(name string, force bool) (types.Zone, error) {
	return s.amend(name, func(a *amendment) error {
		keys := a.signingKeys()
		if len(keys) < 2 {
			return fail(ErrInvalid, "%s has no old key to retire: `edgevpn zone rollover start` makes a new one", a.zoneState.name)
		}
		if safe := time.Unix(a.Rollover.Signed, 0); time.Now().Before(safe) && !force {
			return fail(ErrInvalid, "until %s, resolvers may hold records of %s that only the old key has signed: wait, or add --force if that key is being misused",
				safe.UTC().Format(time.RFC3339), a.zoneState.name)
		}
		a.setSigningKeys(keys[len(keys)-1:])
		return nil
	})
}

// hasFormerReader reports whether some secrets are encrypted to a key that is out of the network.
func hasFormerReader(sealed *protocol.Sealed, rights trust.ZoneRights) bool {
	if sealed == nil {
		return false
	}
	for text := range sealed.Keys {
		if reader, err := peer.Decode(text); err == nil && !rights.IsMember(reader) && !slices.Contains(rights.OfflineKeys(), reader) {
			return true
		}
	}
	return false
}

// distrustFormerReaders starts to replace the keys that a server or an admin knew before it left the network.
func (s *Service) distrustFormerReaders(a *amendment) error {
	server := hasFormerReader(a.Secrets, s.rights)
	if !server && !hasFormerReader(a.Reserve, s.rights) {
		return nil
	}
	if a.Serial++; server {
		a.distrustKeys()
	}
	if a.DNSKEY == nil {
		return nil
	}
	return a.addSigningKey()
}

// distrustKeys takes updates from the TSIG keys, and lists them for the operator to replace.
func (a *amendment) distrustKeys() {
	for i, key := range a.Keys {
		if a.Keys[i].Update = false; !slices.Contains(a.Replace, key.Name) {
			a.Replace = append(a.Replace, key.Name)
		}
	}
	a.Replace = a.Replace[max(len(a.Replace)-protocol.MaxZoneKeys, 0):]
}
