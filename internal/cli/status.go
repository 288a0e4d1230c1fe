package cli

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/api/client"
	"github.com/mudler/edgevpn/api/types"
)

// statusTimeout is how long a daemon that is stopped or stuck is waited for.
const statusTimeout = 10 * time.Second

func statusCommand() *cli.Command {
	return &cli.Command{
		Name: "status", Usage: "show this node, its peers and any warnings",
		UsageText: `sudo edgevpn status
sudo edgevpn status --json | jq -r '.peers[].name'`,
		Flags: clientFlags(jsonFlag()),
		Action: viaDaemon(0, 0, func(c *cli.Context, daemon *client.Client, _ []string) error {
			ctx, cancel := context.WithTimeout(c.Context, statusTimeout)
			defer cancel()
			status, err := daemon.Status(ctx)
			if err != nil {
				return err
			}
			return show(c, status, describeStatus)
		}),
	}
}

// names are what members are called.
type names map[types.PeerID]string

func namesIn(s types.Status) names {
	n := names{s.Self.ID: distinct(s.Self.Name, s.Self.DNSName)}
	for _, p := range s.Peers {
		n[p.ID] = distinct(p.Name, p.DNSName)
	}
	return n
}

// distinct adds the label under which a member resolves, if that is not its name.
func distinct(name, dnsName string) string {
	if label, _, _ := strings.Cut(dnsName, "."); label != "" && !strings.EqualFold(label, name) {
		return name + " (" + label + ")"
	}
	return name
}

func memberNames(ctx context.Context, daemon *client.Client) (names, error) {
	status, err := daemon.Status(ctx)
	return namesIn(status), err
}

// of returns a member's name, or else its ID.
func (n names) of(id types.PeerID) string { return orDash(cmp.Or(n[id], id.String())) }

// withID returns a member's ID, after its name if it has one.
func (n names) withID(id types.PeerID) string { return strings.TrimSpace(n[id] + " " + id.String()) }

func describeStatus(t *table, s types.Status) {
	names := namesIn(s)
	t.row("name", names[s.Self.ID])
	t.row("id", s.Self.ID.String())
	t.row("addresses", join(s.Self.Addresses))
	t.row("interface", orDash(s.Self.Interface))
	t.row("ledger", fmt.Sprintf("%d entries, root %.12s, ownership %s", s.Ledger.Entries, s.Ledger.Root, s.Ownership))
	for _, author := range slices.Sorted(maps.Keys(s.Ledger.Observed)) {
		t.row("observed", strconv.FormatUint(s.Ledger.Observed[author], 10)+" writes that enforce would refuse, from "+author)
	}
	describeRollout(t, s)
	label := "listen"
	for _, address := range s.Self.Listen {
		t.row(label, address)
		label = ""
	}

	t.row()
	if len(s.Peers) == 0 {
		t.row("No peers yet.")
	} else {
		t.row("PEER", "ADDRESS", "PATH", "ENDPOINT", "LATENCY", "RECEIVED", "SENT", "LAST HEARD", "HANDSHAKE")
	}
	for _, p := range s.Peers {
		route := p.Route
		if state := stateOrLease(p.State, p.Live); state != types.MemberLive {
			route = types.Route{Path: string(state)}
		}
		t.row(names[p.ID], join(p.Addresses[:min(len(p.Addresses), 1)]), route.Path, endpoint(route, names[p.Via]),
			latency(route.LatencyMS), size(p.RxBytes), size(p.TxBytes), ago(p.LastHeard, s.Time), cmp.Or(string(p.Handshake), "-"))
	}

	describeRoutes(t, s, names)
	describeGroups(t, s.Multicast, names)

	if len(s.Warnings) > 0 {
		t.row()
	}
	for _, warning := range s.Warnings {
		t.row("warning (" + warning.Code + "): " + warning.Message)
	}
}

// endpoint says where a route leads first.
func endpoint(r types.Route, viaName string) string {
	switch {
	case r.Via != "":
		return "via " + cmp.Or(viaName, r.Via.String())
	case r.Endpoint.IsValid():
		return r.Endpoint.String()
	default:
		return "-"
	}
}

// stateOrLease goes by the lease where there is no state: the daemon has not been restarted since an upgrade.
func stateOrLease(state types.MemberState, live bool) types.MemberState {
	if live {
		return cmp.Or(state, types.MemberLive)
	}
	return cmp.Or(state, types.MemberOffline)
}

// ago says how long before now something was, or gives a dash for the zero time.
func ago(then, now time.Time) string {
	if then.IsZero() {
		return "-"
	}
	return max(now.Sub(then), 0).String() + " ago"
}

func latency(milliseconds float64) string {
	if milliseconds == 0 {
		return "-"
	}
	return fmt.Sprintf("%.2f ms", milliseconds)
}

func describeGroups(t *table, groups []types.Group, names names) {
	const shown = 8
	if len(groups) > 0 {
		t.row()
		t.row("GROUP", "MEMBERS")
	}
	for _, group := range groups {
		var members []string
		for _, id := range group.Members {
			members = append(members, names.of(id))
		}
		if slices.Sort(members); len(members) > shown {
			members = append(members[:shown], fmt.Sprintf("and %d more", len(members)-shown))
		}
		t.row(group.Address.String(), strings.Join(members, " "))
	}
}

func describeRoutes(t *table, s types.Status, names names) {
	if len(s.Routes.Subnets) == 0 && len(s.Routes.Exits) == 0 {
		return
	}
	t.row()
	t.row("ROUTE", "THROUGH", "STATE")
	for _, exit := range s.Routes.Exits {
		t.row("internet", names.of(exit.ID), withRemark(string(exit.State), exit.Why))
	}
	for _, route := range s.Routes.Subnets {
		var through []string
		if route.Via != "" {
			through = append(through, names.of(route.Via))
		}
		for _, id := range route.Routers {
			if route.Via == "" {
				through = append(through, names.of(id))
			} else if id != route.Via {
				through = append(through, "("+names.of(id)+")")
			}
		}
		state := string(route.State)
		if route.Real.IsValid() {
			state = withRemark(state, "for "+route.Real.String())
		}
		t.row(route.Subnet.String(), strings.Join(through, " "), state)
	}
	for _, route := range s.Routes.Subnets {
		describeAdvice(t, route, names)
	}
}

func withRemark(state, remark string) string {
	if remark == "" {
		return state
	}
	return state + " (" + remark + ")"
}

// describeAdvice gives a command a line of its own, from which it can be pasted.
func describeAdvice(t *table, route types.SubnetRoute, names names) {
	advice, about := route.Advice, route.Subnet.String()
	if advice.Message == "" {
		return
	}
	if advice.Router != "" {
		about += " from " + names.of(advice.Router)
	}
	t.row()
	if advice.Command == "" {
		t.row("note (" + about + "): " + advice.Message)
		return
	}
	t.row("note (" + about + "): " + advice.Message + ". Run there:")
	t.row("  " + advice.Command)
}
