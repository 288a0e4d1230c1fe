package config

import (
	"fmt"
	"strings"
	"testing"

	"github.com/urfave/cli/v2"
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
		var got string
		app := &cli.App{Flags: EgressFlags(), Action: func(c *cli.Context) error {
			e, err := ReadEgress(c)
			got = fmt.Sprint(e.Enabled, e.Allow)
			return err
		}}
		if err := app.Run(strings.Split("edgevpn|"+line, "|")); err != nil {
			got = err.Error()
		}
		if !strings.HasPrefix(got, want) {
			t.Errorf("%q gives %q, want %q", line, got, want)
		}
	}
}
