package config

import (
	"fmt"
	"strings"
	"testing"

	"github.com/mudler/edgevpn"
)

func TestRoutesAndUserspaceFlags(t *testing.T) {
	for args, want := range map[string]string{
		"--advertise-routes=10.2.0.0/16,FD00::/8,10.3.0.7,10.2.0.0/16":                         "[10.2.0.0/16 10.3.0.7/32 fd00::/8]",
		"--advertise-routes=192.168.1.7/24":                                                    "the network is 192.168.1.0/24",
		"--advertise-routes=0.0.0.0/0":                                                         "use --advertise-exit",
		"--advertise-routes=128.0.0.0/1":                                                       "use --advertise-exit",
		"--advertise-routes=169.254.0.0/16":                                                    "cannot be routed",
		"--advertise-routes=office":                                                            "a subnet such as",
		"--advertise-routes=192.168.1.0/24=10.21.1.0/24,FD00::/64=fd01::/64,10.3.0.7=10.4.0.1": "[10.4.0.1/32 10.21.1.0/24 fd01::/64]",
		"--advertise-routes=192.168.1.0/24=10.21.0.0/16":                                       "differ in size",
		"--advertise-routes=192.168.1.0/24=fd00::/24":                                          "one family",
		"--advertise-routes=192.168.1.0/24=192.168.1.0/24":                                     "are the same",
		"--advertise-routes=192.168.1.0/24=":                                                   "such as 192.168.1.0/24=10.21.1.0/24",
		"--advertise-routes=192.168.1.7/24=10.21.1.0/24":                                       "the network is 192.168.1.0/24",
		"--advertise-routes=192.168.1.0/24=10.21.1.7/24":                                       "the network is 10.21.1.0/24",
		"--advertise-routes=127.0.0.0/24=10.21.1.0/24":                                         "cannot be routed",
		"--advertise-routes=169.254.169.0/24=10.21.1.0/24":                                     "cannot be routed",
		"--advertise-routes=10.2.0.0/24=10.9.0.0/24,10.3.0.0/24=10.9.0.0/24":                   "overlaps",
		"--advertise-routes=10.2.0.0/24=10.8.0.0/24,10.2.0.0/24=10.9.0.0/24":                   "overlaps",
		"--advertise-routes=10.2.0.0/24=10.9.0.0/24,10.2.0.0/16":                               "overlaps",
		"--advertise-routes=10.2.0.0/24=10.9.0.0/24,10.9.0.0/24":                               "overlaps",
		"--exit-node=a,tag:":                                                                   "is no tag",
		"--exit-node=,":                                                                        "names nobody",
		"--advertise-exit --exit-node=a":                                                       "not both",
		"--advertise-exit --userspace":                                                         "leave out --userspace",
		"--router=gateway":                                                                     "overlay address",
		"--userspace":                                                                          "[] 127.0.0.1:1080 []",
		"--userspace --userspace-proxy=:9":                                                     "[] 127.0.0.1:9 []",
		"--userspace --userspace-proxy=localhost:9":                                            "[] 127.0.0.1:9 []",
		"--userspace --userspace-proxy=[::1]:9":                                                "[] [::1]:9 []",
		"--userspace --userspace-proxy=OFF":                                                    "[] invalid AddrPort []",
		"--userspace --userspace-proxy=127.0.0.1":                                              "or off",
		"--userspace --userspace-forward=22,80:8080/tcp,53/UDP,22":                             "[{22 22 false} {80 8080 false} {53 53 true}]",
		"--userspace --userspace-forward=80:1,80:2":                                            "keep one",
		"--userspace --userspace-forward=70000":                                                "a port such as",
		"--userspace --userspace-proxy=0.0.0.0:9":                                              "set --userspace-proxy-password",
		"--userspace --userspace-proxy-password=short":                                         "easy to guess",
		"--userspace-forward=22":                                                               "add --userspace",
	} {
		got := describeVPN(t, strings.Fields(args), func(s edgevpn.Config) string {
			return fmt.Sprint(s.Routes.Offer.Subnets, s.Gateway.Proxy, s.Gateway.Forwards)
		})
		if !strings.Contains(got, want) {
			t.Errorf("%s gives %s, want %s", args, got, want)
		}
	}
}

func TestRoutesAreReadAsPeopleTypeThem(t *testing.T) {
	args := []string{"--advertise-routes", " 192.168.1.0/24 = 10.21.1.0/24 , 10.5.0.0/16\r", "--masquerade=false", "--exit-node", " a , b\r", "--exit-node", "auto"}
	got := describeVPN(t, args, func(s edgevpn.Config) string {
		return fmt.Sprintf("%s %t %s", s.Routes.Real.Text(s.Routes.Offer.Subnets...), s.Routes.KeepSource, s.Routes.Exit)
	})
	if want := "10.5.0.0/16,192.168.1.0/24=10.21.1.0/24 true a,b,auto"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
