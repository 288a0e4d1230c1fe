package config

import (
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn"
	"github.com/mudler/edgevpn/pkg/vpn"
)

func tunnelFlags() []cli.Flag {
	return under("Tunnel",
		presetFlag("interface", "IFACE", defaults().Tunnel.Interface, "the tunnel interface's `NAME`"),
		&cli.IntFlag{
			Name: "mtu", EnvVars: []string{"EDGEVPNMTU"}, Value: defaults().Tunnel.MTU,
			Usage: "the interface's MTU in `BYTES`; smaller paths work without changing it",
		},
		offFlag("multicast", "EDGEVPNMULTICAST", "exchange multicast and broadcast, as mDNS, SSDP and LAN games need, with the members that have this flag"),
		onFlag("offload", "EDGEVPNOFFLOAD", "move packets in batches through the kernel's offloads"),
		onFlag("bootstrap-iface", "EDGEVPNBOOTSTRAPIFACE", "set the interface's addresses and MTU, bring it up, and remove it on exit"),
		&cli.DurationFlag{
			Name: "rekey-interval", EnvVars: []string{"EDGEVPNREKEYINTERVAL"}, Value: defaults().Tunnel.RekeyInterval,
			Usage: "the `TIME` after which a session's keys change",
		},
	)
}

func readTunnel(c *cli.Context, s *edgevpn.Config) error {
	t := &s.Tunnel
	t.Interface, t.MTU, t.RekeyInterval = trimmed(c, "interface"), c.Int("mtu"), c.Duration("rekey-interval")
	t.NoOffload, t.Unmanaged, t.Multicast = !c.Bool("offload"), !c.Bool("bootstrap-iface"), c.Bool("multicast")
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
