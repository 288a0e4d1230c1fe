package policy

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// Protocol is an IP protocol number.
type Protocol uint8

// The protocols that the rules know by name. ICMP stands for ICMPv6 too.
const (
	ICMP   Protocol = 1
	TCP    Protocol = 6
	UDP    Protocol = 17
	GRE    Protocol = 47
	ESP    Protocol = 50
	ICMPv6 Protocol = 58
	SCTP   Protocol = 132
)

// HasPorts reports whether rules can name the protocol's ports.
func (p Protocol) HasPorts() bool { return p == TCP || p == UDP || p == SCTP }

func parseProtocol(word string) (Protocol, error) {
	switch strings.ToLower(word) {
	case "icmp", "icmpv6", "ping", "58":
		return ICMP, nil
	case "tcp":
		return TCP, nil
	case "udp":
		return UDP, nil
	case "gre":
		return GRE, nil
	case "esp":
		return ESP, nil
	case "sctp":
		return SCTP, nil
	}
	number, err := strconv.ParseUint(word, 10, 8)
	if err != nil {
		return 0, fmt.Errorf("%q is no protocol: use tcp, udp, icmp, sctp, gre, esp, any, or a number up to 255", word)
	}
	return Protocol(number), nil
}

// Ports is a range of one protocol's ports. For a protocol without ports it is 0 to 65535.
type Ports struct {
	Protocol    Protocol
	First, Last uint16
}

func everyPort(p Protocol) Ports { return Ports{p, 0, math.MaxUint16} }

// parsePorts reads "22", "8000-8100" or "any", for each of the protocols, or
// for the one named in "53/udp" or "udp/53".
func parsePorts(word string, protocols []Protocol) ([]Ports, error) {
	span := word
	if before, after, named := strings.Cut(word, "/"); named {
		if _, err := parseProtocol(before); err == nil && strings.Trim(before, "0123456789") != "" {
			before, after = after, before
		}
		protocol, err := parseProtocol(strings.TrimSpace(after))
		if err != nil {
			return nil, err
		}
		span, protocols = before, []Protocol{protocol}
	}
	if isAny(span) {
		span = "0-65535"
	}
	from, to, isRange := strings.Cut(span, "-")
	if !isRange {
		to = from
	}
	first, errFirst := strconv.ParseUint(strings.TrimSpace(from), 10, 16)
	last, errLast := strconv.ParseUint(strings.TrimSpace(to), 10, 16)
	if errFirst != nil || errLast != nil || first > last || last == 0 {
		return nil, fmt.Errorf("%q is no port: use a number from 1 to 65535, a range such as 8000-8100, or 53/udp", word)
	}
	var ports []Ports
	for _, protocol := range protocols {
		if protocol.HasPorts() {
			ports = append(ports, Ports{protocol, uint16(first), uint16(last)})
		}
	}
	if ports == nil {
		return nil, errors.New("only tcp, udp and sctp have ports: name one of these, or leave the ports out")
	}
	return ports, nil
}

func isAny(word string) bool { return word == "*" || strings.EqualFold(word, "any") }

// Traffic is what a rule allows.
type Traffic struct {
	Packets         bool // of every protocol and port
	Ports           []Ports
	Services, Files []string // names, or "*" for all
	Egress          bool
}

// Everything is the traffic of a rule that narrows nothing.
func Everything() Traffic {
	return Traffic{Packets: true, Services: []string{"*"}, Files: []string{"*"}, Egress: true}
}

// Kind is a way to reach a member.
type Kind uint8

// The kinds of target.
const (
	Packet Kind = iota
	Service
	File
	Egress
)

// Target is one thing that can be asked of a member.
type Target struct {
	Kind     Kind
	Protocol Protocol // of a Packet
	Port     uint16
	Name     string // of a Service or a File
}

// String spells the protocol as a rule does.
func (p Protocol) String() string {
	return cmp.Or(map[Protocol]string{ICMP: "icmp", TCP: "tcp", UDP: "udp", GRE: "gre", ESP: "esp", SCTP: "sctp"}[p], "protocol "+strconv.Itoa(int(p)))
}

// String spells the ports as a test does.
func (p Ports) String() string {
	if !p.Protocol.HasPorts() || p == everyPort(p.Protocol) {
		return p.Protocol.String()
	} else if p.First == p.Last {
		return fmt.Sprintf("%d/%s", p.First, p.Protocol)
	}
	return fmt.Sprintf("%d-%d/%s", p.First, p.Last, p.Protocol)
}

// String spells the target as a test does.
func (t Target) String() string {
	return [...]string{Packet: Ports{t.Protocol, t.Port, t.Port}.String(), Service: "service/" + t.Name, File: "file/" + t.Name, Egress: "egress"}[t.Kind]
}

// Covers reports whether the traffic includes target.
func (t Traffic) Covers(target Target) bool {
	switch target.Kind {
	case Service:
		return slices.Contains(t.Services, "*") || slices.Contains(t.Services, target.Name)
	case File:
		return slices.Contains(t.Files, "*") || slices.Contains(t.Files, target.Name)
	case Egress:
		return t.Egress
	default:
		return t.Packets || slices.ContainsFunc(t.Ports, func(p Ports) bool {
			return p.Protocol == target.Protocol && p.First <= target.Port && target.Port <= p.Last
		})
	}
}

// parseTraffic reads one word: ports, for the given protocols unless they name
// their own; a protocol; "service/NAME", "file/NAME" or "egress".
func parseTraffic(word string, protocols ...Protocol) (t Traffic, err error) {
	kind, name, _ := strings.Cut(word, "/")
	switch kind = strings.ToLower(kind); {
	case kind == "service" && name != "":
		return Traffic{Services: []string{name}}, nil
	case kind == "file" && name != "":
		return Traffic{Files: []string{name}}, nil
	case strings.EqualFold(word, "egress"):
		return Traffic{Egress: true}, nil
	case isAny(word):
		return Everything(), nil
	case strings.ContainsAny(word, "0123456789/") && !strings.EqualFold(word, "icmpv6"):
		t.Ports, err = parsePorts(word, protocols)
		return t, err
	}
	protocol, err := parseProtocol(word)
	if err != nil {
		return t, fmt.Errorf("%q is not understood: use a port such as 22 or 53/udp, icmp, service/NAME, file/NAME or egress", word)
	}
	return Traffic{Ports: []Ports{everyPort(protocol)}}, nil
}

// parseTarget is parseTraffic for a word that must name one target. A bare port is TCP's.
func parseTarget(word string) (Target, error) {
	t, err := parseTraffic(word, TCP)
	switch {
	case err != nil:
		return Target{}, err
	case t.Packets || len(t.Ports) > 0 && t.Ports[0].Protocol.HasPorts() && t.Ports[0].First != t.Ports[0].Last:
		return Target{}, fmt.Errorf("%q is more than one port: name one, such as 22 or 53/udp", word)
	case t.Services != nil:
		return Target{Kind: Service, Name: t.Services[0]}, nil
	case t.Files != nil:
		return Target{Kind: File, Name: t.Files[0]}, nil
	case t.Egress:
		return Target{Kind: Egress}, nil
	}
	return Target{Protocol: t.Ports[0].Protocol, Port: t.Ports[0].First}, nil
}
