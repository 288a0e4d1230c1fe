package config

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/urfave/cli/v2"
)

func TestRoutesAndUserspaceFlags(t *testing.T) {
	for args, want := range map[string]string{
		"--advertise-routes=10.2.0.0/16,FD00::/8,10.3.0.7,10.2.0.0/16": "[10.2.0.0/16 10.3.0.7/32 fd00::/8]",
		"--advertise-routes=192.168.1.7/24":                            "the network is 192.168.1.0/24",
		"--advertise-routes=0.0.0.0/0":                                 "use --advertise-exit",
		"--advertise-routes=128.0.0.0/1":                               "use --advertise-exit",
		"--advertise-routes=169.254.0.0/16":                            "cannot be routed",
		"--advertise-routes=office":                                    "a subnet such as",
		"--advertise-exit --exit-node=a":                               "not both",
		"--advertise-exit --userspace":                                 "leave out --userspace",
		"--router=gateway":                                             "overlay address",
		"--userspace":                                                  "[] 127.0.0.1:1080 [] <nil> <nil> <nil>",
		"--userspace --userspace-proxy=:9":                             "[] 127.0.0.1:9 [] <nil> <nil> <nil>",
		"--userspace --userspace-proxy=localhost:9":                    "[] 127.0.0.1:9 [] <nil> <nil> <nil>",
		"--userspace --userspace-proxy=[::1]:9":                        "[] [::1]:9 [] <nil> <nil> <nil>",
		"--userspace --userspace-proxy=OFF":                            "[] invalid AddrPort [] <nil> <nil> <nil>",
		"--userspace --userspace-proxy=127.0.0.1":                      "or off",
		"--userspace --userspace-forward=22,80:8080/tcp,53/UDP,22":     "[{22 22 false} {80 8080 false} {53 53 true}]",
		"--userspace --userspace-forward=80:1,80:2":                    "keep one",
		"--userspace --userspace-forward=70000":                        "a port such as",
		"--userspace --userspace-proxy=0.0.0.0:9":                      "set --userspace-proxy-password",
		"--userspace --userspace-proxy-password=short":                 "easy to guess",
		"--userspace-forward=22":                                       "add --userspace",
	} {
		var got string
		app := cli.App{Flags: slices.Concat(RoutesFlags(), RouterFlags(), UserspaceFlags(), GatewayFlags()), Action: func(c *cli.Context) error {
			r, routesErr := ReadRoutes(c)
			_, routerErr := ReadRouter(c)
			g, gatewayErr := ReadGateway(c)
			got = fmt.Sprint(r.Offer.Subnets, g.Proxy, g.Forwards, routesErr, routerErr, gatewayErr)
			return nil
		}}
		if err := app.Run(strings.Fields("edgevpn " + args)); err != nil || !strings.Contains(got, want) {
			t.Errorf("%s gives %s (%v), want %s", args, got, err, want)
		}
	}
}
