package bench

import (
	"fmt"
	"regexp"
	"strconv"
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
)

// BenchmarkDevice compares one TCP stream between a WireGuard device and a
// member beyond its gateway with one between two hosts that run wireguard-go.
func BenchmarkDevice(b *testing.B) {
	l := lab.New(b, lab.Large)
	l.Require("iperf3", "wg")
	pair := func(name, prefix string, lan *lab.Net) *star {
		return &star{name: name, hub: l.Host(prefix+"-hub", lan), spokes: []*lab.Host{l.Host(prefix+"-spoke", lan)}}
	}
	lan := l.LAN()
	plain, ours := pair(wireGuardGo, "plain", l.LAN()), pair(edgeVPN, "ours", lan)
	plain.startWireGuard(b, l)
	ours.startEdgeVPN(l, l.Binary())
	gateway := ours.daemons[1]
	idle, _ := gateway.Memory()

	// The device runs the baseline's build with the baseline's MTU, so it is set up without wg-quick.
	phone, config := l.Host("phone", lan), gateway.CLI("device", "add", "phone")
	phone.Spawn("wireguard", "--foreground", wireGuardDevice)
	file := phone.WriteFile("wg0.conf", regexp.MustCompile(`(?m)^(Address|DNS) .*$`).ReplaceAllString(config, ""))
	l.Wait("wireguard-go", lab.Patience, func() bool { return phone.Try("wg", "setconf", wireGuardDevice, file).OK() })
	phone.Run("ip", "address", "add", regexp.MustCompile(`Address = ([0-9.]+)`).FindStringSubmatch(config)[1], "dev", wireGuardDevice)
	phone.Run("ip", "link", "set", wireGuardDevice, "mtu", strconv.Itoa(mtu), "up")
	phone.Run("ip", "route", "add", ours.address.String(), "dev", wireGuardDevice)
	phone.WaitPing(ours.address, lab.Patience)
	ours.spokes = []*lab.Host{phone}
	ready, _ := gateway.Memory()

	results := new(samples)
	for range *runsFlag {
		for _, s := range []*star{plain, ours} {
			results.add("from the device, Gbit/s", s.name, s.startIperf(b, *secondsFlag)().gigabitsPerSecond())
			results.add("to the device, Gbit/s", s.name, s.startIperf(b, *secondsFlag, "--reverse")().gigabitsPerSecond())
		}
	}
	// A member that sends faster than WireGuard encrypts must not fill the gateway's memory.
	ours.startIperf(b, 1, "--reverse", "--udp", "--bitrate", "0", "--length", "1300")()
	_, peak := gateway.Memory()
	fmt.Printf("\nMedian (range) of %d runs of %d s:\n\n%s\nThe gateway has %.0f MB resident without a device, %.0f with one, and at most %.0f.\n",
		*runsFlag, *secondsFlag, results.table(), float64(idle)/1e6, float64(ready)/1e6, float64(peak)/1e6)
}
