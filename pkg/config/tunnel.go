package config

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/pkg/vpn"
)

const categoryTunnel = "Tunnel"

// Tunnel holds the settings of the tunnel interface and its sessions.
type Tunnel struct {
	Interface string
	MTU       int
	// Offload covers the UDP socket too, which is the node's.
	Offload bool
	// Configure is false if the user sets the interface up.
	Configure     bool
	RekeyInterval time.Duration
}

// TunnelFlags are the flags of a command that runs the tunnel.
func TunnelFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringFlag{
			Name: "interface", Category: categoryTunnel, EnvVars: []string{"IFACE"}, Value: vpn.DefaultInterface,
			Usage: "the tunnel interface's `NAME`",
		},
		&cli.IntFlag{
			Name: "mtu", Category: categoryTunnel, EnvVars: []string{"EDGEVPNMTU"}, Value: vpn.DefaultMTU,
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
			Name: "rekey-interval", Category: categoryTunnel, EnvVars: []string{"EDGEVPNREKEYINTERVAL"}, Value: vpn.DefaultRekeyInterval,
			Usage: "the `TIME` after which a session's keys change",
		},
	}
}

// ReadTunnel reads TunnelFlags.
func ReadTunnel(c *cli.Context) (Tunnel, error) {
	t := Tunnel{
		Interface: strings.TrimSpace(c.String("interface")), MTU: c.Int("mtu"),
		Offload: c.Bool("offload"), Configure: c.Bool("bootstrap-iface"), RekeyInterval: c.Duration("rekey-interval"),
	}
	switch {
	case !vpn.ValidInterfaceName(t.Interface):
		return Tunnel{}, invalid("interface", t.Interface, "1 to 15 characters without spaces, slashes, colons or percent signs, such as "+vpn.DefaultInterface)
	case t.MTU < vpn.MinMTU || t.MTU > vpn.MaxMTU:
		return Tunnel{}, invalid("mtu", strconv.Itoa(t.MTU), fmt.Sprintf("a number from %d to %d", vpn.MinMTU, vpn.MaxMTU))
	case t.RekeyInterval < vpn.MinRekeyInterval:
		return Tunnel{}, invalid("rekey-interval", t.RekeyInterval.String(), fmt.Sprintf("%v or more", vpn.MinRekeyInterval))
	}
	return t, nil
}

// Options returns the settings as the tunnel takes them.
func (t Tunnel) Options() []vpn.Option {
	return []vpn.Option{
		vpn.WithInterfaceName(t.Interface), vpn.WithInterfaceMTU(t.MTU), vpn.WithOffload(t.Offload),
		vpn.NetLinkBootstrap(t.Configure), vpn.WithRekeyInterval(t.RekeyInterval),
	}
}
