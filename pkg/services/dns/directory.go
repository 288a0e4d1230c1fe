// Package dns gives members names, and resolves them.
//
// A Registry claims a node's names in the ledger and reads everyone's into a
// Directory. A Resolver answers from a Directory, which may come from another
// process, and forwards the rest.
//
// Below a suffix of the network, what is owned is the label next to the suffix:
// whoever holds "apps" in the names bucket is alone in publishing
// apps.edgevpn.internal and all below it. The ledger knows who came first to one
// key, but not to two keys that overlap, so a wildcard and the names that it
// could cover must hang on the same key.
package dns

import (
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// Directory is what the live members are called and what they publish, with an index for lookups. It never changes.
type Directory struct {
	types.Directory

	indexOnce sync.Once
	indexed   *index
}

// Host is a member with a tunnel.
type Host = types.Host

// Name is a published name or wildcard.
type Name = types.Name

// HostName returns the label of that member, or "" if it is not a live host.
func (d *Directory) HostName(id peer.ID) string { return d.index().labels[id] }

// FindHost returns the member with that label or whole name, in any letter case.
func (d *Directory) FindHost(name string) (peer.ID, bool) {
	name = strings.TrimSuffix(strings.Map(protocol.LowerASCII, name), ".")
	label, suffix, whole := strings.Cut(name, ".")
	i, found := slices.BinarySearchFunc(d.Hosts, label, func(h Host, label string) int { return strings.Compare(h.Name, label) })
	if !found || whole && !slices.Contains(d.Suffixes, suffix) {
		return "", false
	}
	return peer.ID(d.Hosts[i].ID), true
}

// BareName returns the label of a name that is one label below a suffix of the network, and any other name as it is.
func (d *Directory) BareName(name string) string {
	if label, suffix, _ := strings.Cut(name, "."); slices.Contains(d.Suffixes, suffix) {
		return label
	}
	return name
}

// FindPublished returns who publishes a name, or the nearest wildcard above it, and the addresses that it
// leads to. The name is in lower case, and may leave out protocol.Domain.
func (d *Directory) FindPublished(name string) (publisher peer.ID, leadsTo []netip.Addr) {
	if len(d.Names) == 0 {
		return "", nil
	}
	x := d.index()
	for _, whole := range []string{name + ".", name + "." + protocol.Domain + "."} {
		if set := x.find(whole, func(domain string) bool { return !x.zones[domain] }); set != nil && set.publisher != "" {
			r := &Resolver{source: NewFeed(d), allowed: map[string]bool{name[strings.LastIndexByte(name, '.')+1:] + ".": true}}
			return set.publisher, r.localAddressesOf(x, whole)
		}
	}
	return "", nil
}

// hasShortNames reports whether any name is found below protocol.ConfirmedDomain.
func (d *Directory) hasShortNames() bool {
	return slices.ContainsFunc(d.Hosts, func(h Host) bool { return len(h.ShortNames) > 0 })
}

// Resolves reports whether name is below a suffix of the network, so that every
// member answers it.
func (d *Directory) Resolves(name string) bool {
	_, inside := topLabel(name, d.Suffixes)
	return inside
}

// isReserved reports whether a name, which has the final dot, is in a domain that no zone answers for.
func (d *Directory) isReserved(name string) bool {
	name = strings.TrimSuffix(strings.Map(protocol.LowerASCII, name), ".")
	return within(name, protocol.Domain) || d.Domain != "" && within(name, d.Domain)
}

func (d *Directory) equal(other *Directory) bool {
	return slices.Equal(d.Suffixes, other.Suffixes) && slices.Equal(d.Subnets, other.Subnets) &&
		reflect.DeepEqual(d.Hosts, other.Hosts) && reflect.DeepEqual(d.Names, other.Names)
}

func (d *Directory) index() *index {
	d.indexOnce.Do(func() { d.indexed = newIndex(d) })
	return d.indexed
}

// within reports whether name is domain or lies below it. Neither has escapes
// or a final dot.
func within(name, domain string) bool { return name == domain || strings.HasSuffix(name, "."+domain) }

// topLabel returns the label of name that is next to the longest of the
// suffixes that name is within. It is "" for the suffix itself.
func topLabel(name string, suffixes []string) (label string, inside bool) {
	longest := -1
	for _, suffix := range suffixes {
		if within(name, suffix) {
			longest = max(longest, len(suffix))
		}
	}
	if longest < 0 {
		return "", false
	}
	below := strings.TrimSuffix(name[:len(name)-longest], ".")
	return below[strings.LastIndexByte(below, '.')+1:], true
}

// Source is where a Resolver gets its Directory.
type Source interface {
	Directory() *Directory
	// Changed is closed when Directory next changes, so call it first.
	Changed() <-chan struct{}
}

// Feed is a Source that holds what it was last given.
type Feed struct {
	mu        sync.RWMutex
	directory *Directory
	changed   chan struct{}
}

// NewFeed returns a Feed that holds d.
func NewFeed(d *Directory) *Feed { return &Feed{directory: d, changed: make(chan struct{})} }

// Set replaces the directory.
func (f *Feed) Set(d *Directory) {
	f.mu.Lock()
	defer f.mu.Unlock()
	close(f.changed)
	f.directory, f.changed = d, make(chan struct{})
}

// Directory returns the present directory.
func (f *Feed) Directory() *Directory {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return f.directory
}

// Changed is closed by the next Set.
func (f *Feed) Changed() <-chan struct{} {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return f.changed
}
