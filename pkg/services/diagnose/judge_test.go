package diagnose

import (
	"context"
	"net/netip"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/vpn"
)

// The lab cannot lose a single packet, or stall a host, on cue.
func TestNoFirewallIsBlamedWithoutEvidence(t *testing.T) {
	now := time.Now()
	sent := vpn.Sighting{Attempted: now}
	for name, c := range map[string]struct {
		seen   vpn.Sighting
		err    error
		report *protocol.PortReport
		want   types.Verdict
	}{
		"it arrived":               {sent, context.DeadlineExceeded, &protocol.PortReport{Delivered: true}, types.VerdictDropped},
		"it was lost":              {sent, context.DeadlineExceeded, &protocol.PortReport{}, types.VerdictNoPath},
		"its reply was lost":       {sent, context.DeadlineExceeded, &protocol.PortReport{Delivered: true, Reply: protocol.ReplyAccepted}, types.VerdictNoPath},
		"no report came":           {sent, context.DeadlineExceeded, nil, types.VerdictNoAnswer},
		"the server is stuck":      {sent, context.DeadlineExceeded, &protocol.PortReport{Delivered: true, Listening: protocol.ListensBacklogged}, types.VerdictNoAnswer},
		"there is no route back":   {sent, context.DeadlineExceeded, &protocol.PortReport{Delivered: true, NoWayBack: true}, types.VerdictNoRoute},
		"there was no socket":      {vpn.Sighting{}, syscall.EMFILE, nil, types.VerdictNoAnswer},
		"the reply came just then": {vpn.Sighting{Attempted: now, Reply: protocol.ReplyAccepted, Replied: now}, context.DeadlineExceeded, nil, types.VerdictNoAnswer},
		"sockets cannot be listed": {vpn.Sighting{Attempted: now, Reply: protocol.ReplyReset}, syscall.ECONNREFUSED, &protocol.PortReport{Delivered: true}, types.VerdictRefused},
	} {
		a := attempt{
			query: protocol.PortQuery{Server: netip.MustParseAddrPort("10.1.0.2:22")}, owner: "db", hop: "db", tunnel: "edgevpn0",
			seen: c.seen, err: c.err, report: c.report, ended: now,
		}
		if got := a.judge(); got.Verdict != c.want {
			t.Errorf("%s: got %+v, want %s", name, got, c.want)
		}
	}
}

func TestOnlyPlainWordsGoIntoACommand(t *testing.T) {
	chain, o := types.FirewallChain{Tool: types.Nftables, Family: "inet", Table: "filter", Name: "input"}, opening{iface: "edgevpn0", port: 22}
	if got, want := o.command(chain), "sudo nft insert rule inet filter input iifname edgevpn0 tcp dport 22 accept"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	for _, word := range []string{"", "a b", "a;b", "$(a)", "-a", "a\n", "a'", strings.Repeat("a", 65)} {
		for i := range 4 {
			chain, o := chain, o
			*[]*string{&chain.Family, &chain.Table, &chain.Name, &o.iface}[i] = word
			if got := o.command(chain); got != "" {
				t.Errorf("%q went into %q", word, got)
			}
		}
	}
}
