package bench

import (
	"fmt"
	"strings"
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
)

// BenchmarkRules compares one TCP stream under a policy of 1,000 rules with one
// under none, on the same two daemons, and with one in an open network.
func BenchmarkRules(b *testing.B) {
	l := lab.New(b, lab.Large)
	l.Require("iperf3")
	pair := func(name string) *star {
		lan := l.LAN()
		return &star{name: name, hub: l.Host(name+"-hub", lan), spokes: []*lab.Host{l.Host(name+"-spoke", lan)}}
	}
	open, managed := pair("open"), pair("managed")
	open.startEdgeVPN(l, l.Binary())
	hub := managed.startManaged(l)

	// Every rule is for this pair, no two can be merged, and only the last lets the stream in.
	var rules strings.Builder
	for i := range 999 {
		fmt.Fprintf(&rules, "\n  - {from: any, to: any, protocol: tcp, ports: %d}", 10000+2*i)
	}
	rules.WriteString("\n  - {from: any, to: any, protocol: tcp, ports: 1-9998}")

	const row = "one TCP stream, Gbit/s"
	results := new(samples)
	for range *runsFlag {
		results.add(row, "open network", open.startIperf(b, *secondsFlag)().gigabitsPerSecond())
		for _, policy := range [][2]string{{"no rules", " []"}, {edgeVPN, rules.String()}} {
			hub.CLI("policy", "apply", hub.Host.WriteFile("policy.yaml", "rules:"+policy[1]+"\n"))
			l.WaitSettled(lab.Patience, managed.daemons...)
			results.add(row, policy[0], managed.startIperf(b, *secondsFlag)().gigabitsPerSecond())
		}
	}
	fmt.Printf("\nMedian (range) of %d runs of %d s:\n\n%s\n", *runsFlag, *secondsFlag, strings.ReplaceAll(results.table(), edgeVPN, "1,000 rules"))
}

// startManaged makes the hub the admin of a new network, and invites the one spoke.
func (s *star) startManaged(l *lab.Lab) (hub *lab.Daemon) {
	hub, spoke := s.hub.Daemon("--address", overlayPrefix(0)), s.spokes[0].Daemon("--address", overlayPrefix(1))
	hub.Token = hub.CLI("network", "create")
	spoke.Token = hub.Start().CLI("invite")
	s.address, s.daemons = overlay(0), []*lab.Daemon{hub, spoke.Start()}
	spoke.Host.WaitPing(s.address, lab.Patience)
	spoke.WaitPath(hub, "direct", lab.Patience)
	hub.WaitPath(spoke, "direct", lab.Patience)
	return hub
}
