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

	"github.com/mudler/edgevpn/pkg/services/address"
)

// AddressFlags say which overlay address the node takes.
func AddressFlags() []cli.Flag {
	const category = "Address"
	return []cli.Flag{
		&cli.StringFlag{
			Name: "address", Category: category, EnvVars: []string{"ADDRESS"}, DefaultText: "a free one",
			Usage: "take this `ADDRESS` and no other, such as 10.1.0.1/24",
		},
		&cli.StringFlag{
			Name: "subnet", Category: category, EnvVars: []string{"EDGEVPNSUBNET"}, DefaultText: "the members', or else 10.1.0.0/24",
			Usage: "take a free address in `SUBNET`",
		},
		&cli.BoolFlag{
			Name: "dhcp", Category: category, EnvVars: []string{"DHCP"},
			Usage: "take a free address even with --address, which then gives the subnet",
		},
		&cli.StringFlag{
			Name: "lease-dir", Category: category, EnvVars: []string{"DHCPLEASEDIR"}, TakesFile: true, DefaultText: "~/.edgevpn/leases",
			Usage: "with --dhcp, start from the address that EdgeVPN 0.35 left in `DIR`",
		},
	}
}

// ReadAddress reads AddressFlags.
func ReadAddress(c *cli.Context) (config address.Config, err error) {
	given, err := readPrefix(c, "address", "an address such as 10.1.0.1/24")
	if err != nil {
		return config, err
	}
	if config.Subnet, err = readPrefix(c, "subnet", "a subnet such as 10.1.0.0/24"); err != nil {
		return config, err
	}
	if config.Subnet = config.Subnet.Masked(); config.Subnet.IsValid() {
		if err := address.CheckSubnet(config.Subnet); err != nil {
			return config, invalid("subnet", c.String("subnet"), fmt.Sprintf("a subnet such as 10.1.0.0/24 (%v)", err))
		}
		if given.IsValid() && !strings.Contains(c.String("address"), "/") {
			given = netip.PrefixFrom(given.Addr(), config.Subnet.Bits())
		}
		if given.IsValid() && given.Masked() != config.Subnet {
			return config, fmt.Errorf("--address %s and --subnet %s disagree: give only one of them", given, config.Subnet)
		}
	}
	switch {
	case !given.IsValid():
	case c.Bool("dhcp"):
		config.Subnet, err = given, address.CheckSubnet(given)
	default:
		config.Fixed, err = given, address.CheckAddress(given)
	}
	if err != nil {
		return config, invalid("address", c.String("address"), fmt.Sprintf("an address such as 10.1.0.1/24 (%v)", err))
	}
	if c.Bool("dhcp") {
		config.Inherited, err = readLease(c)
	}
	return config, err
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
