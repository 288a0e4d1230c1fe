package cli

import (
	"net/netip"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/api/client"
	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/internal/wake"
)

// namesPort reports whether ping's operand has a port. An IPv6 address has one only after brackets.
func namesPort(word string) bool {
	word = strings.TrimSpace(word)
	_, err := netip.ParseAddr(strings.TrimSuffix(strings.TrimPrefix(word, "["), "]"))
	return err != nil && strings.Contains(word, ":")
}

// pingPort ends with the status of its last try.
func pingPort(c *cli.Context, daemon *client.Client, target string) error {
	second := time.NewTicker(time.Second)
	defer second.Stop()
	for tried := uint(1); ; tried++ {
		d, err := daemon.Diagnose(c.Context, target)
		if err == nil {
			err = printDiagnosis(c, d)
		}
		if err != nil {
			return err
		}
		if tried >= c.Uint("count") || !wake.Wait(c.Context, second.C) {
			return verdictStatus(d.Verdict)
		}
	}
}

// verdictStatus returns nil for a port that is open. Status 1 is left for a failure of the command itself.
func verdictStatus(v types.Verdict) error {
	switch v {
	case types.VerdictOpen:
		return nil
	case types.VerdictNoName:
		return answerStatus(2)
	case types.VerdictOffline:
		return answerStatus(3)
	case types.VerdictNoRoute, types.VerdictNoPath:
		return answerStatus(4)
	case types.VerdictDenied:
		return answerStatus(5)
	case types.VerdictLocalFirewall:
		return answerStatus(6)
	case types.VerdictDropped, types.VerdictRejected:
		return answerStatus(7)
	case types.VerdictNotListening, types.VerdictLoopback:
		return answerStatus(8)
	default:
		return answerStatus(9)
	}
}

func printDiagnosis(c *cli.Context, d types.Diagnosis) error {
	if c.Bool("json") {
		return printJSON(c.App.Writer, d, "")
	}
	t := newTable(c.App.Writer)
	if d.Pong != nil {
		t.row(describePong(*d.Pong))
	}
	t.row(string(d.Verdict) + ": " + d.Message)
	if d.Fix != "" {
		t.row("fix: " + d.Fix)
	}
	if d.Rule != "" {
		t.row("  - " + d.Rule)
	}
	for _, command := range d.Commands {
		t.row("  " + command)
	}
	for _, note := range d.Notes {
		t.row("note: " + note)
	}
	return t.flush()
}
