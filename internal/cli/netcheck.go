package cli

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/api/client"
	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/node/reach"
)

func netcheckCommand() *cli.Command {
	return &cli.Command{
		Name: "netcheck", Usage: "examine this host's UDP, NAT, relays, clock, firewall, DNS and networks, and the members' versions",
		UsageText: "sudo edgevpn netcheck",
		Flags:     clientFlags(jsonFlag()),
		Action: viaDaemon(0, 0, func(c *cli.Context, daemon *client.Client, _ []string) error {
			report, err := daemon.Netcheck(c.Context)
			if err != nil {
				return err
			}
			return show(c, report, describeNetcheck)
		}),
	}
}

func describeNetcheck(t *table, r types.Netcheck) {
	t.row("UDP", map[reach.UDP]string{
		types.UDPWorks:   fmt.Sprintf("works, on port %d", r.Port),
		types.UDPBlocked: fmt.Sprintf("blocked: peers answer only by TCP; let UDP out from port %d", r.Port),
		types.UDPUnknown: "unknown: no peer answers",
	}[r.UDP])
	t.row("NAT", map[reach.NAT]string{
		types.NATNone:      "none",
		types.NATOrdinary:  "ordinary: direct paths can be punched",
		types.NATSymmetric: "symmetric: a direct path takes some seconds, and a peer behind another such NAT may need a relay, unless the port is forwarded",
		types.NATUnknown:   "unknown: it takes two peers outside this network to tell",
	}[r.NAT])
	t.row("Public address", join(r.Public))
	mapping := "none"
	if r.Mapping != "" {
		mapping = fmt.Sprintf("%s, by %s", r.Mapped, r.Mapping)
	}
	t.row("Port mapping", mapping)
	t.row("Reachable", map[bool]string{true: "yes", false: "only by punching or through a relay"}[r.Reachable])
	label := "Relays"
	for _, relay := range r.Relays {
		detail := "not a member"
		if relay.Member {
			detail = latency(relay.LatencyMS)
		}
		t.row(label, fmt.Sprintf("%s (%s)", cmp.Or(relay.Name, relay.ID.String()), detail))
		label = ""
	}
	if len(r.Relays) == 0 {
		t.row(label, "none")
	}
	clock := "unknown: no member is connected"
	if offset := r.ClockOffsetMS; offset != nil && *offset == 0 {
		clock = "agrees with the members"
	} else if offset != nil {
		clock = reach.DescribeOffset(time.Duration(*offset)*time.Millisecond) + " the members"
	}
	t.row("Clock", clock)
	describeChecks(t, r.Checks)
	for _, w := range r.Warnings {
		if !slices.ContainsFunc(r.Checks, func(c types.Check) bool { return c.Message == w.Message }) {
			t.row("Warning", w.Message)
		}
	}
}

func describeChecks(t *table, checks []types.Check) {
	labels := map[types.Topic]string{types.TopicFirewall: "Firewall", types.TopicDNS: "DNS", types.TopicNetworks: "Networks", types.TopicVersions: "Versions"}
	for _, c := range checks {
		message := c.Message
		if c.Result != types.ResultOK {
			message = string(c.Result) + ": " + message
		}
		t.row(labels[c.Topic], message)
		delete(labels, c.Topic)
		for _, command := range c.Commands {
			t.row("", "  "+command)
		}
	}
}
