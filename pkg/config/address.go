package config

import (
	"crypto/md5"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn"
	"github.com/mudler/edgevpn/pkg/services/address"
)

func addressFlags() []cli.Flag {
	return under("Address",
		optionalFlag("address", "ADDRESS", "a free one", "take this `ADDRESS` and no other, such as 10.1.0.1/24"),
		optionalFlag("subnet", "EDGEVPNSUBNET", "the members', or else 10.1.0.0/24", "take a free address in `SUBNET`"),
		offFlag("dhcp", "DHCP", "take a free address even with --address, which then gives the subnet"),
		&cli.StringFlag{
			Name: "lease-dir", EnvVars: []string{"DHCPLEASEDIR"}, TakesFile: true, DefaultText: "~/.edgevpn/leases",
			Usage: "with --dhcp, start from the address that EdgeVPN 0.35 left in `DIR`",
		},
	)
}

func readAddress(c *cli.Context, s *edgevpn.Config) (err error) {
	const example = "an address such as 10.1.0.1/24"
	a := &s.Address
	if a.Fixed, err = readPrefix(c, "address", example); err != nil {
		return err
	}
	if a.Subnet, err = readPrefix(c, "subnet", "a subnet such as 10.1.0.0/24"); err != nil {
		return err
	}
	if a.Subnet = a.Subnet.Masked(); a.Subnet.IsValid() && a.Fixed.IsValid() && !strings.Contains(c.String("address"), "/") {
		a.Fixed = netip.PrefixFrom(a.Fixed.Addr(), a.Subnet.Bits())
	}
	if !c.Bool("dhcp") {
		return nil
	}
	// An address that disagrees with the subnet stays, for validation to refuse.
	if a.Fixed.IsValid() && (!a.Subnet.IsValid() || a.Subnet == a.Fixed.Masked()) {
		if err := address.CheckSubnet(a.Fixed); err != nil {
			return invalid("address", c.String("address"), fmt.Sprintf("%s (%v)", example, err))
		}
		a.Fixed, a.Subnet = netip.Prefix{}, a.Fixed
	}
	a.Inherited, err = readLease(c)
	return err
}

// readPrefix reads an address whose prefix length may be left out. It returns
// the zero Prefix if the flag is empty.
func readPrefix(c *cli.Context, flag, fix string) (netip.Prefix, error) {
	text := strings.TrimSpace(c.String(flag))
	if text == "" {
		return netip.Prefix{}, nil
	}
	if a, err := netip.ParseAddr(text); err == nil && a.Is4() {
		return netip.PrefixFrom(a, address.DefaultBits), nil
	} else if err == nil {
		text += "/64"
	}
	p, err := netip.ParsePrefix(text)
	if err != nil {
		return p, invalid(flag, c.String(flag), fix)
	}
	return p, nil
}

// readLease returns the address that EdgeVPN 0.35 leased on this network, or
// the zero Prefix.
func readLease(c *cli.Context) (netip.Prefix, error) {
	network, err := ReadToken(c)
	if err != nil {
		return netip.Prefix{}, err
	}
	dir := c.String("lease-dir")
	if dir == "" {
		dir = filepath.Join(os.Getenv("HOME"), ".edgevpn", "leases")
	}
	path := filepath.Join(dir, fmt.Sprintf("%x", md5.Sum([]byte(network.OTP.Crypto.Key+"-ek"))))
	content, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return netip.Prefix{}, fmt.Errorf("cannot read the old lease (%w): give another --lease-dir", err)
	}
	text := strings.TrimSpace(strings.TrimPrefix(string(content), "\ufeff"))
	if text == "" {
		return netip.Prefix{}, nil
	}
	leased, err := netip.ParseAddr(text)
	if err != nil || !leased.Is4() {
		return netip.Prefix{}, fmt.Errorf("the old lease %s holds no IPv4 address: correct it, or delete it to take a free one", path)
	}
	return netip.PrefixFrom(leased, address.DefaultBits), nil
}
