package hostfilter

import (
	"bytes"
	"encoding/binary"
	"strings"

	"golang.org/x/sys/unix"
)

// scope is how many of the new connections that come by the tunnel a rule matches.
type scope int

const (
	everything scope = iota
	byKind           // those of a protocol, or up to a rate
	some
	nothing // or only ICMP
)

// verdict is what a rule does with a packet that it matches.
type verdict int

const (
	goesOn verdict = iota
	logs
	accepts
	refuses
	jumps
	leaves // the chain, for target if there is one
	unknown
)

// rule is as much of a rule as decides where an opening belongs.
type rule struct {
	scope   scope
	named   bool // it matches by the tunnel's name
	verdict verdict
	target  string // a chain
	comment string
	handle  uint64
}

func (r *rule) narrow(s scope) { r.scope = max(r.scope, s) }

// general reports whether the rule is for all traffic alike.
func (r *rule) general() bool { return r.scope == everything && !r.named }

// matchInput adds a test of the interface that a packet came by.
func (r *rule) matchInput(isTunnel, negated bool) {
	if isTunnel == negated {
		r.narrow(nothing)
	}
	r.named = r.named || isTunnel && !negated
}

// fitsName compares as the kernel does: a pattern that no NUL ends is a prefix.
func fitsName(pattern []byte, name string) bool {
	if whole, _, ended := bytes.Cut(pattern, []byte{0}); ended {
		return string(whole) == name
	}
	return strings.HasPrefix(name, string(pattern))
}

// The bits for a connection's state. nftables shares the first three with iptables.
const (
	stateEstablished = 1 << 1
	stateRelated     = 1 << 2
	stateNew         = 1 << 3
	stateRedirected  = 1 << 7
)

func (r *rule) matchState(states uint32, negated bool) {
	if (states&stateNew != 0) == negated {
		r.narrow(nothing)
	}
}

// The layout of the conntrack match of iptables, in its revisions 2 and 3.
const (
	conntrackFlagsAt, conntrackInvertAt, conntrackStatesAt = 146, 148, 150
	conntrackSize                                          = 168
	conntrackByState                                       = 1
)

func text(b []byte) string {
	whole, _, _ := bytes.Cut(b, []byte{0})
	return string(whole)
}

// matchExtension adds a match of iptables, which both of its back ends store alike.
func (r *rule) matchExtension(name string, info []byte) {
	word := func(at int) uint32 { return uint32(binary.NativeEndian.Uint16(info[at:])) }
	switch {
	case name == "comment":
		r.comment = text(info)
	case name == "limit", name == "pkttype":
		r.narrow(byKind)
	case name == "icmp", name == "icmp6":
		r.narrow(nothing)
	case name == "state" && len(info) >= 4:
		r.matchState(binary.NativeEndian.Uint32(info), false)
	case name == "conntrack" && len(info) >= conntrackStatesAt+2 && word(conntrackFlagsAt)&conntrackByState != 0:
		r.matchState(word(conntrackStatesAt), word(conntrackInvertAt)&conntrackByState != 0)
		if word(conntrackFlagsAt)&0xff != conntrackByState {
			r.narrow(some)
		}
	default:
		r.narrow(some)
	}
}

// extensionVerdict is that of a target of iptables.
func extensionVerdict(name string) verdict {
	switch name {
	case "REJECT":
		return refuses
	case "LOG", "NFLOG":
		return logs
	case "NFQUEUE":
		return unknown
	default:
		return goesOn
	}
}

// extension is a match of iptables.
type extension struct {
	name     string
	revision byte
	info     []byte
}

// states returns those that the opening is narrowed to, or 0.
func (o Opening) states() uint16 {
	switch {
	case o.Replies:
		return stateEstablished | stateRelated
	case o.Port != 0 && !o.Outside:
		return stateRedirected
	default:
		return 0
	}
}

// extensions returns the matches that iptables would write for the opening.
func (o Opening) extensions() (all []extension) {
	if o.Port != 0 {
		ports := extension{name: "udp", info: make([]byte, 16)} // TCP's begins alike, with two ranges
		if o.Protocol == unix.IPPROTO_TCP {
			ports.name = "tcp"
		}
		for i, port := range []uint16{0, 0xffff, o.Port, o.Port} {
			binary.NativeEndian.PutUint16(ports.info[2*i:], port)
		}
		all = append(all, ports)
	}
	if states := o.states(); states != 0 {
		info := make([]byte, conntrackSize)
		binary.NativeEndian.PutUint16(info[conntrackFlagsAt:], conntrackByState)
		binary.NativeEndian.PutUint16(info[conntrackStatesAt:], states)
		all = append(all, extension{"conntrack", 3, info})
	}
	return all
}
