package config

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/pkg/services/egress"
)

// Egress says whether the node is an exit, and what it may dial.
type Egress struct {
	Enabled bool
	egress.Config
}

// EgressFlags are the flags of Egress.
func EgressFlags() []cli.Flag {
	const category = "Exit"
	return []cli.Flag{
		&cli.BoolFlag{
			Name: "egress", Category: category, EnvVars: []string{"EGRESS"},
			Usage: "let members reach the internet through this host with edgevpn proxy",
		},
		&cli.StringSliceFlag{
			Name: "egress-allow", Category: category, EnvVars: []string{"EDGEVPNEGRESSALLOW"},
			Usage: "also let them reach this private or local `RANGE`, such as 192.168.1.0/24",
		},
		// The entry stays for as long as the node lives, so there is no timer to set.
		InertFlag("egress-announce-time", "EGRESSANNOUNCE"),
	}
}

// ReadEgress reads EgressFlags.
func ReadEgress(c *cli.Context) (Egress, error) {
	e := Egress{Enabled: c.Bool("egress")}
	for _, given := range c.StringSlice("egress-allow") {
		if given = strings.TrimSpace(given); given == "" {
			continue
		}
		prefix, ok := parseRange(given)
		if !ok {
			return Egress{}, invalid("egress-allow", given, "an address, or a range such as 192.168.1.0/24")
		}
		e.Allow = append(e.Allow, prefix)
	}
	if len(e.Allow) > 0 && !e.Enabled {
		return Egress{}, errors.New("--egress-allow is for an exit: add --egress, or leave it out")
	}
	return e, nil
}

// ReadProxyPassword reads the flag that holds a proxy's password, which may be empty.
func ReadProxyPassword(c *cli.Context, flag string) (egress.Password, error) {
	password, err := readSecret(c, flag)
	if len(password) > egress.MaxPassword {
		return "", fmt.Errorf("--%s is too long for SOCKS5: give at most %d characters", flag, egress.MaxPassword)
	}
	return egress.Password(password), err
}

// parseRange reads a prefix, or an address that stands for itself alone.
func parseRange(s string) (netip.Prefix, bool) {
	if addr, err := netip.ParseAddr(s); err == nil {
		addr = addr.Unmap()
		return netip.PrefixFrom(addr, addr.BitLen()), true
	}
	prefix, err := netip.ParsePrefix(s)
	return prefix.Masked(), err == nil && !prefix.Addr().Is4In6()
}
