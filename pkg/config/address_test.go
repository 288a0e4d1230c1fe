package config

import (
	"crypto/md5"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn"
	"github.com/mudler/edgevpn/pkg/config/token"
)

// describeSettings runs read on a command line, and returns what it says or its error.
func describeSettings(flags []cli.Flag, line string, read func(*cli.Context) (string, error)) (said string) {
	app := &cli.App{Flags: flags, Action: func(c *cli.Context) (err error) {
		said, err = read(c)
		return err
	}}
	if err := app.Run(append([]string{"edgevpn"}, strings.Fields(line)...)); err != nil {
		return err.Error()
	}
	return strings.ReplaceAll(said, "invalid Prefix", "-")
}

// describeVPN returns what describe says of the VPN's settings on a command line, or their error.
func describeVPN(t *testing.T, args []string, describe func(edgevpn.Config) string) string {
	s, err := readArgs(t, args...)
	if err != nil {
		return err.Error()
	}
	return strings.ReplaceAll(describe(s), "invalid Prefix", "-")
}

func TestReadAddress(t *testing.T) {
	network := token.Generate(token.DefaultInterval)
	t.Setenv("EDGEVPNTOKEN", network.Base64())
	t.Setenv("HOME", t.TempDir())
	leases := func(content string) string {
		dir := t.TempDir()
		name := fmt.Sprintf("%x", md5.Sum([]byte(network.OTP.Crypto.Key+"-ek")))
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		return " --lease-dir " + dir
	}
	for line, want := range map[string]string{
		"":                      "fixed - subnet - from -",
		"--address 10.1.0.1/16": "fixed 10.1.0.1/16 subnet - from -",
		"--address 10.1.0.1":    "fixed 10.1.0.1/24 ",
		"--address fd00::1":     "fixed fd00::1/64 ",
		"--subnet 10.2.3.4/16":  "fixed - subnet 10.2.0.0/16 ",
		"--address 10.2.3.4 --subnet 10.2.0.0/16": "fixed 10.2.3.4/16 ",
		"--dhcp --address 10.3.0.1/24":            "fixed - subnet 10.3.0.1/24 from -",
		"--dhcp" + leases("10.1.0.9"):             "from 10.1.0.9/24",
		"--dhcp" + leases("\ufeff 10.1.0.9\r\n"):  "from 10.1.0.9/24",
		"--dhcp" + leases("nonsense"):             "holds no IPv4 address",
		leases("10.1.0.9"):                        "from -",

		"--address 10.1.0":                                  `--address "10.1.0" is not valid`,
		"--address 10.1.0.0/24":                             "belong to no host",
		"--address 10.1.0.255/24":                           "belong to no host",
		"--address 127.0.0.2/8":                             "reserved",
		"--subnet 10.1.0.0/31":                              "from 8 to 30",
		"--dhcp --address 10.1.0.1/24 --subnet 10.2.0.0/24": "disagree",
		"--subnet fd00::/64":                                "automatic addresses are IPv4",
		"--address 10.1.0.1/24 --subnet 10.2.0.0/24":        "disagree",
	} {
		got := describeVPN(t, strings.Fields(line), func(s edgevpn.Config) string {
			return fmt.Sprint("fixed ", s.Address.Fixed, " subnet ", s.Address.Subnet, " from ", s.Address.Inherited)
		})
		if !strings.Contains(got, want) {
			t.Errorf("%q: got %q, want %q", line, got, want)
		}
	}
}
