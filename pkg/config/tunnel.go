package config

import (
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn"
	"github.com/mudler/edgevpn/pkg/vpn"
)

const categoryTunnel = "Tunnel"

func tunnelFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringFlag{
			Name: "interface", Category: categoryTunnel, EnvVars: []string{"IFACE"}, Value: defaults().Tunnel.Interface,
			Usage: "the tunnel interface's `NAME`",
		},
		&cli.IntFlag{
			Name: "mtu", Category: categoryTunnel, EnvVars: []string{"EDGEVPNMTU"}, Value: defaults().Tunnel.MTU,
			Usage: "the interface's MTU in `BYTES`; smaller paths work without changing it",
		},
		&cli.BoolFlag{
			Name: "offload", Category: categoryTunnel, EnvVars: []string{"EDGEVPNOFFLOAD"}, Value: true,
			Usage: "move packets in batches through the kernel's offloads",
		},
		&cli.BoolFlag{
			Name: "bootstrap-iface", Category: categoryTunnel, EnvVars: []string{"EDGEVPNBOOTSTRAPIFACE"}, Value: true,
			Usage: "set the interface's addresses and MTU, bring it up, and remove it on exit",
		},
		&cli.DurationFlag{
			Name: "rekey-interval", Category: categoryTunnel, EnvVars: []string{"EDGEVPNREKEYINTERVAL"}, Value: defaults().Tunnel.RekeyInterval,
			Usage: "the `TIME` after which a session's keys change",
		},
	}
}

func readTunnel(c *cli.Context, s *edgevpn.Config) error {
	t := &s.Tunnel
	t.Interface, t.MTU, t.RekeyInterval = trimmed(c, "interface"), c.Int("mtu"), c.Duration("rekey-interval")
	t.NoOffload, t.Unmanaged = !c.Bool("offload"), !c.Bool("bootstrap-iface")
	// A Config would take these for its defaults.
	switch {
	case t.Interface == "":
		return invalid("interface", "", "1 to 15 characters, such as "+vpn.DefaultInterface)
	case t.MTU == 0:
		return invalid("mtu", "0", fmt.Sprintf("a number from %d to %d", vpn.MinMTU, vpn.MaxMTU))
	case t.RekeyInterval == 0:
		return invalid("rekey-interval", "0s", fmt.Sprintf("%v or more", vpn.MinRekeyInterval))
	}
	return nil
}
