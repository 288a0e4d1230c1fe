package roster

import (
	"bytes"
	"crypto/sha256"
	"encoding/base32"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/protocol"
)

// authorityMark begins a Confirm whose other IDs spell an authorityRecord, in JSON that is padded with spaces. So no
// member can delete or replace the record, and releases that know no authority see seats that nobody has, and pass it on.
var authorityMark = ID(sha256.Sum256([]byte("edgevpn certificate authority v1")))

// authorityRecord is what one admin says of the network's certificate authority.
type authorityRecord struct {
	Root, Strict []byte
	// Holders are the appointments of all who were ever given the key. Each record repeats
	// them, so that none is forgotten when an earlier record is voided.
	Holders  []ID
	Key      *protocol.Sealed // for the new ones among them
	Replaces []ID             `json:",omitempty"`
}

// Authority is a certificate authority that admins have made for the network.
type Authority struct {
	Root, Strict []byte // the two forms of its certificate, in DER
	Maker        peer.ID
	Made         time.Time
	// Keys has its private key, as it was encrypted to the admins.
	Keys []*protocol.Sealed
	// Retired says that it was replaced, or that one who has its key is no admin any more.
	Retired bool

	holders []ID
}

// ID returns the SHA-256 fingerprint of the root.
func (a Authority) ID() ID { return sha256.Sum256(a.Root) }

// Domain returns the DNS domain that is this network's alone. Whoever makes a network can
// choose its ID, so the label is a hash, and too long for anybody to match another's.
func (n Network) Domain() string {
	sum := sha256.Sum256(slices.Concat([]byte("edgevpn domain v1\x00"), n.ID[:], []byte(n.Root)))
	return strings.ToLower(base32.StdEncoding.EncodeToString(sum[:10])) + ".internal"
}

func (s *Statement) authority() (record authorityRecord, is bool) {
	if len(s.Confirm) < 2 || s.Confirm[0] != authorityMark || s.byRoot() {
		return record, false
	}
	var text []byte
	for _, part := range s.Confirm[1:] {
		text = append(text, part[:]...)
	}
	is = json.Unmarshal(text, &record) == nil && record.Key != nil
	return record, is
}

// Authorities returns all that admins have made, the earliest first. Of two that are not retired, members use the earlier.
func (r *Roster) Authorities() (all []Authority) {
	places, replaced, appointed := map[ID]int{}, idSet{}, idSet{}
	for _, s := range r.kept {
		record, is := s.authority()
		if !is {
			continue
		}
		made := Authority{Root: record.Root, Strict: record.Strict, Maker: s.Signer, Made: time.UnixMilli(s.Time).UTC()}
		if _, known := places[made.ID()]; !known {
			places[made.ID()], all = len(all), append(all, made)
		}
		a := &all[places[made.ID()]]
		a.Keys, a.holders = append(a.Keys, record.Key), slices.Concat(a.holders, record.Holders, []ID{s.Under.id})
		for _, id := range record.Replaces {
			replaced[id] = true
		}
	}
	for _, appointments := range r.admins {
		for _, s := range appointments {
			appointed[s.id] = true
		}
	}
	for i, a := range all {
		all[i].Retired = replaced[a.ID()] || slices.ContainsFunc(a.holders, func(id ID) bool { return !appointed[id] })
	}
	return all
}

// Entrust announces an authority, with its key encrypted to the admins in to. It retires those in replaces.
func (a Admin) Entrust(authority Authority, key *protocol.Sealed, to []peer.ID, replaces []ID) (*Statement, error) {
	holders := slices.Clone(authority.holders)
	for _, admin := range to {
		appointment := a.roster.Appointment(admin)
		if appointment == nil {
			return nil, ErrNotAdmin
		}
		holders = append(holders, appointment.id)
	}
	slices.SortFunc(holders, compareIDs)
	text, err := json.Marshal(authorityRecord{authority.Root, authority.Strict, slices.Compact(holders), key, replaces})
	if err != nil {
		return nil, err
	}
	const size = len(ID{})
	parts := []ID{authorityMark}
	for part := range slices.Chunk(append(text, bytes.Repeat([]byte{' '}, -len(text)&(size-1))...), size) {
		parts = append(parts, ID(part))
	}
	return a.sign(Body{Confirm: parts})
}
