package protocol

import (
	"crypto/ed25519"
	"encoding/binary"
	"errors"

	"github.com/libp2p/go-libp2p/core/peer"
)

// A gossip frame starts with a byte that no JSON text starts with. Records
// follow to its end, each with a type and the Ed25519 key of the owner that it
// is about. Numbers are big-endian.
//
//	frame      | 0x01 | record | record | ...
//	heartbeat  | 1 | key (32) | counter (8) | lease (4) | mode (1) | signature (64) |
//	prune      | 2 | key (32) |
//	pull       | 3 | key (32) | counter (8) |
const (
	gossipFrame = 0x01

	heartbeatRecord = 1
	pruneRecord     = 2
	pullRecord      = 3

	recordHeader = 1 + ed25519.PublicKeySize
	beatFields   = 8 + 4 + 1

	// MaxGossipRecords bounds one frame.
	MaxGossipRecords = 1 << 15
)

// Gossip carries heartbeats, and shapes the trees along which they travel.
type Gossip struct {
	Beats  []Heartbeat
	Prunes []peer.ID // stop sending these owners' heartbeats: they arrive another way
	Pulls  []Pull
}

// Heartbeat is an owner's signed word that it is running.
type Heartbeat struct {
	Owner   peer.ID `json:"owner"`
	Counter uint64  `json:"counter"` // only its order matters
	Lease   uint32  `json:"lease"`   // seconds
	Mode    uint8   `json:"mode"`    // the owner's ownership mode
	Sig     []byte  `json:"sig"`
}

// Pull undoes a prune, and asks for any heartbeat after Counter at once.
type Pull struct {
	Owner   peer.ID
	Counter uint64
}

// SignedBytes returns what the owner signs.
func (h Heartbeat) SignedBytes(network NetworkID) []byte {
	b := append(make([]byte, 0, 96), "edgevpn heartbeat\x00"...)
	return h.appendRecord(append(b, network[:]...))
}

// appendRecord appends all but the signature.
func (h Heartbeat) appendRecord(b []byte) []byte {
	b = binary.BigEndian.AppendUint64(appendRecordHeader(b, heartbeatRecord, h.Owner), h.Counter)
	return append(binary.BigEndian.AppendUint32(b, h.Lease), h.Mode)
}

func appendRecordHeader(b []byte, kind byte, owner peer.ID) []byte {
	return append(append(b, kind), PublicKey(owner)...)
}

func (g *Gossip) appendBinary(b []byte) []byte {
	b = append(b, gossipFrame)
	for _, beat := range g.Beats {
		b = append(beat.appendRecord(b), beat.Sig...)
	}
	for _, owner := range g.Prunes {
		b = appendRecordHeader(b, pruneRecord, owner)
	}
	for _, pull := range g.Pulls {
		b = binary.BigEndian.AppendUint64(appendRecordHeader(b, pullRecord, pull.Owner), pull.Counter)
	}
	return b
}

func parseGossip(frame []byte) (*Gossip, error) {
	g := &Gossip{}
	for n, rest := 0, frame[1:]; len(rest) > 0; n++ {
		size, known := recordSize(rest[0])
		switch {
		case !known:
			return nil, errors.New("unknown gossip record")
		case len(rest) < size:
			return nil, errors.New("gossip record cut short")
		case n == MaxGossipRecords:
			return nil, errors.New("too many gossip records")
		}
		owner, fields := PeerID(rest[1:recordHeader]), rest[recordHeader:size]
		switch rest[0] {
		case heartbeatRecord:
			g.Beats = append(g.Beats, Heartbeat{
				Owner: owner, Counter: binary.BigEndian.Uint64(fields), Lease: binary.BigEndian.Uint32(fields[8:]), Mode: fields[12],
				Sig: append([]byte(nil), fields[beatFields:]...), // a kept heartbeat must not keep its frame
			})
		case pruneRecord:
			g.Prunes = append(g.Prunes, owner)
		case pullRecord:
			g.Pulls = append(g.Pulls, Pull{owner, binary.BigEndian.Uint64(fields)})
		}
		rest = rest[size:]
	}
	return g, nil
}

func recordSize(kind byte) (size int, known bool) {
	switch kind {
	case heartbeatRecord:
		return recordHeader + beatFields + ed25519.SignatureSize, true
	case pruneRecord:
		return recordHeader, true
	case pullRecord:
		return recordHeader + 8, true
	}
	return 0, false
}
