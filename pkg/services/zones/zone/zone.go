// Package zone holds one DNS zone in memory, and answers from it as an
// authoritative server must. It knows nothing of the ledger or of sockets.
package zone

import (
	"iter"
	"slices"
	"sync/atomic"

	"github.com/google/btree"
	"github.com/miekg/dns"
)

// set is the records of one name and type. Snapshots share it, and only its cache changes.
type set struct {
	kind      uint16
	records   []dns.RR
	signedTTL uint32 // the TTL that its signature covers, if that is not its own
	signature atomic.Pointer[signature]
}

func newSet(records ...dns.RR) *set { return &set{kind: records[0].Header().Rrtype, records: records} }

// node is a name that has records.
type node struct {
	key  Key
	sets []*set // by type
	nsec atomic.Pointer[set]
}

func (n *node) name() string { return n.sets[0].records[0].Header().Name }

// get returns the set of a type, or nil. A nil node has none.
func (n *node) get(kind uint16) *set {
	if n != nil {
		for _, s := range n.sets {
			if s.kind == kind {
				return s
			}
		}
	}
	return nil
}

// item repeats the key, so that a search need not visit the nodes.
type item struct {
	key  Key
	node *node
}

// Builder is a zone that changes. It is not safe for concurrent use.
type Builder struct {
	origin Key
	tree   *btree.BTreeG[item]
	size   int
}

// NewBuilder returns an empty zone.
func NewBuilder(origin Key) *Builder {
	const degree = 16
	return &Builder{origin: origin, tree: btree.NewG(degree, func(a, b item) bool { return a.key < b.key })}
}

// Put replaces all that a name has. Each set has records of one type, as Unpack returns them.
func (b *Builder) Put(key Key, sets [][]dns.RR) {
	n := &node{key: key}
	for _, records := range sets {
		n.sets = append(n.sets, newSet(records...))
		b.size += len(records)
	}
	slices.SortFunc(n.sets, func(a, b *set) int { return int(a.kind) - int(b.kind) })
	var old item
	if len(sets) == 0 {
		old, _ = b.tree.Delete(item{key: key})
	} else {
		old, _ = b.tree.ReplaceOrInsert(item{key, n})
	}
	if old.node != nil {
		for _, s := range old.node.sets {
			b.size -= len(s.records)
		}
	}
}

// Zone is a snapshot. It is safe for concurrent use, and the records that it hands out must not be changed.
type Zone struct {
	tree     *btree.BTreeG[item]
	size     int
	apex     *node
	negative *set // the SOA, with the TTL of a negative answer
	signer   *Signer
}

// Snapshot returns the zone as it is now, or nil if it has no SOA. Its cost does
// not grow with the zone. Without a signer, answers carry no signatures.
func (b *Builder) Snapshot(serial uint32, signer *Signer) *Zone {
	top, _ := b.tree.Get(item{key: b.origin})
	stored := top.node.get(dns.TypeSOA)
	if stored == nil {
		return nil
	}
	soa, ok := WithSerial(stored.records[0], serial).(*dns.SOA)
	if !ok {
		return nil
	}
	apex := &node{key: b.origin, sets: slices.Clone(top.node.sets)}
	apex.sets[slices.Index(apex.sets, stored)] = newSet(soa)
	b.tree.ReplaceOrInsert(item{b.origin, apex})

	negative := *soa
	negative.Hdr.Ttl = min(soa.Hdr.Ttl, soa.Minttl)
	z := &Zone{tree: b.tree.Clone(), size: b.size, apex: apex, negative: newSet(&negative), signer: signer}
	z.negative.signedTTL = soa.Hdr.Ttl
	return z
}

// Len returns the number of records, without signatures and denials.
func (z *Zone) Len() int { return z.size }

// SOA returns the zone's first record.
func (z *Zone) SOA() dns.RR { return z.apex.get(dns.TypeSOA).records[0] }

// At returns the records that a name has of its own.
func (z *Zone) At(key Key) (records []dns.RR) {
	if n := z.exact(key); n != nil {
		for _, s := range n.sets {
			records = append(records, s.records...)
		}
	}
	return records
}

// Records yields the SOA, and then all other records in canonical order.
func (z *Zone) Records() iter.Seq[dns.RR] { return z.walk(false) }

// Transfer is Records with signatures and denials, if the zone has a signer.
func (z *Zone) Transfer() iter.Seq[dns.RR] { return z.walk(z.signer != nil) }

func (z *Zone) walk(signed bool) iter.Seq[dns.RR] {
	return func(yield func(dns.RR) bool) {
		soa := z.SOA()
		if !yield(soa) {
			return
		}
		var records []dns.RR
		z.tree.Ascend(func(it item) bool {
			records = z.appendNode(records[:0], it.node, signed && z.locate(it.key).above == nil)
			return !slices.ContainsFunc(records, func(rr dns.RR) bool { return rr != soa && !yield(rr) })
		})
	}
}

func (z *Zone) appendNode(records []dns.RR, n *node, signed bool) []dns.RR {
	for _, s := range n.sets {
		records = z.appendSet(records, s, signed && (!z.isCut(n) || s.kind == dns.TypeDS))
	}
	if signed {
		records = z.appendSet(records, z.nsec(n), true)
	}
	return records
}

func (z *Zone) appendSet(records []dns.RR, s *set, signed bool) []dns.RR {
	records = append(records, s.records...)
	if signed {
		records = append(records, z.signer.sign(s)...)
	}
	return records
}

func (z *Zone) exact(key Key) *node {
	it, _ := z.tree.Get(item{key: key})
	return it.node
}

// from returns the first node at or after key, or nil.
func (z *Zone) from(key Key) (n *node) {
	z.tree.AscendGreaterOrEqual(item{key: key}, func(it item) bool { n = it.node; return false })
	return n
}

// probe reports whether a name exists. An empty non-terminal does, and has no node.
func (z *Zone) probe(key Key) (n *node, exists bool) {
	if n = z.from(key); n != nil && n.key == key {
		return n, true
	}
	return nil, n != nil && n.key.Within(key)
}

func (z *Zone) isCut(n *node) bool { return n != z.apex && n.get(dns.TypeNS) != nil }

// Delegates reports whether the zone hands exactly this name over to other servers.
func (z *Zone) Delegates(key Key) bool { return z.isCut(z.locate(key).node) }

// hides reports whether the names below n are not the zone's to answer for.
func (z *Zone) hides(n *node) bool { return z.isCut(n) || n.get(dns.TypeDNAME) != nil }

// lookup is where the way down to a name ends.
type lookup struct {
	closest Key   // the last name on the way that exists
	node    *node // the name's own records, if the way reached it
	above   *node // the delegation or DNAME that ended the way early
}

// locate walks from the apex down to a name within the zone.
func (z *Zone) locate(key Key) lookup {
	at, n := z.apex.key, z.apex
	for len(at) < len(key) {
		if z.hides(n) {
			return lookup{closest: at, above: n}
		}
		next := key.Below(at)
		below, exists := z.probe(next)
		if !exists {
			return lookup{closest: at}
		}
		at, n = next, below
	}
	return lookup{closest: at, node: n}
}
