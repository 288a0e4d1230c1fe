package config

import (
	"fmt"
	"strings"
	"testing"

	"github.com/mudler/edgevpn"
)

func TestReadEgress(t *testing.T) {
	for line, want := range map[string]string{
		"":                                   "false []",
		"--egress|--egress-announce-time=10": "true []",
		"--egress|--egress-allow=192.168.1.7/24, FD00::1 ,|--egress-allow=::ffff:10.0.0.1": "true [192.168.1.0/24 fd00::1/128 10.0.0.1/32]",
		"--egress|--egress-allow=lan":                 `--egress-allow "lan" is not valid`,
		"--egress|--egress-allow=10.0.0.0/33":         `--egress-allow "10.0.0.0/33" is not valid`,
		"--egress|--egress-allow=::ffff:10.0.0.0/104": `--egress-allow "::ffff:10.0.0.0/104" is not valid`,
		"--egress-allow=10.0.0.0/8":                   "--egress-allow is for an exit",
	} {
		got := describeVPN(t, strings.Split(line, "|"), func(s edgevpn.Config) string { return fmt.Sprint(s.Egress.Enabled, s.Egress.Allow) })
		if !strings.HasPrefix(got, want) {
			t.Errorf("%q gives %q, want %q", line, got, want)
		}
	}
}
