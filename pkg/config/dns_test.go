package config

import (
	"fmt"
	"strings"
	"testing"

	"github.com/mudler/edgevpn"
)

func TestReadDNS(t *testing.T) {
	for line, want := range map[string]string{
		"":                              "{Listen:127.0.0.1:15353 Clients:[] Allow:[] Authorities:[] Forward:true Upstreams:[] CacheSize:200 ResolvConf: Split:true",
		"--dns OFF":                     "Off:true",
		"--dns-cache-size 0":            "CacheSize:0",
		"--dns :53":                     "Listen:[::]:53",
		"--dns ::1":                     "Listen:[::1]:53",
		"--dns localhost:5300":          "Listen:127.0.0.1:5300",
		"--dns-allow Corp.Example.,lan": "Allow:[corp.example lan]",
		"--dns-client 10.0.0.0/8,192.0.2.7,2001:db8::/48":  "Clients:[10.0.0.0/8 192.0.2.7/32 2001:db8::/48]",
		"--dns-forward-server 192.0.2.1,[2001:db8::1]:530": "Upstreams:[192.0.2.1:53 [2001:db8::1]:530]",

		"--dns 53":                        "give an address such as",
		"--dns-allow .":                   `--dns-allow "." is not valid`,
		"--dns-allow *":                   `--dns-allow "*" is not valid`,
		"--dns-client 0.0.0.0/0":          "give a private range",
		"--dns-client 2000::/3":           "give a private range",
		"--dns-cache-size -1":             "from 0 to 100000",
		"--dns-forward-server ns.example": "give an address",
		"--dns-in-tunnel pihole":          "give an address",
		"--dns 127.0.0.1:53 --dns-forward-server 127.0.0.1": "is not valid",
	} {
		got := describeVPN(t, strings.Fields(line), func(s edgevpn.Config) string {
			d, _ := s.DNS.Resolver() // they have been validated
			return fmt.Sprintf("%+v Off:%t", d, s.DNS.Off)
		})
		if !strings.Contains(got, want) {
			t.Errorf("%q: got %q, want %q", line, got, want)
		}
	}
}
