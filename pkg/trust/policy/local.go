package policy

import (
	"errors"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"
)

// ParseInbound reads one of a node's own restrictions: WHAT or WHAT@WHO, as in
// "22/tcp", "icmp" or "service/web@tag:dev". "none" gives a rule that allows
// nothing. The rule covers the node and all that it routes for.
func ParseInbound(text string) (rule Rule, err error) {
	what, who, narrowed := strings.Cut(strings.TrimSpace(text), "@")
	if strings.EqualFold(what, "none") && !narrowed {
		return Rule{}, nil
	}
	rule = Rule{
		From: Group{Any: !narrowed, Guests: true}, To: Group{Any: true, Guests: true}, // it only ever narrows the network's rules
		Networks: everyNetwork(),
	}
	if rule.Traffic, err = parseTraffic(what, TCP, UDP); err != nil || !narrowed {
		return rule, err
	}
	if strings.EqualFold(who, selfWord) {
		return Rule{From: Group{Any: true}, Self: true, Traffic: rule.Traffic}, nil
	}
	names := newNamer(func(string) (peer.ID, error) {
		return "", errors.New("members choose their own names: after @, give a peer ID, tag:NAME, user:EMAIL or self")
	})
	return rule, names.add(&rule.From, who)
}
