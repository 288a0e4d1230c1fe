package devices

import (
	"fmt"
	"image"
	"image/color"
	"image/png"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
)

func TestTheEndpointIsMappedOrAnotherGatewayIsNamed(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	outer := l.LAN(lab.Subnet("13.0.0.0/24"), lab.NoMulticast) // a public range, on a network that leads nowhere
	public := l.Host("public", outer).Start("--dht=false")
	hidden := l.Host("hidden", l.NAT(outer, lab.Ordinary).LAN).Start(public.Bootstrap(), "--dht=false", "--natmap=false")
	hidden.IPv4()
	l.WaitSettled(lab.Patience, public, hidden)
	added := hidden.Try("device", "add", "tablet")
	wantText(t, added.Stderr, "cannot be reached from outside", "a member that can be reached: public.")
	wantText(t, added.Stdout, fmt.Sprintf("Endpoint = %v:51820\n", hidden.Host.IPv4()))

	router := l.NAT(outer, lab.Symmetric)
	mappings := router.MiniUPnPd("enable_natpmp=yes\nenable_upnp=no")
	host := l.Host("home", router.LAN)
	host.ListenPacket("udp", ":51820") // a WireGuard server of the user's
	home := host.Start(public.Bootstrap(), "--dht=false")
	home.IPv4()
	l.Wait("the node's own mapping", lab.Patience, func() bool { return strings.Contains(home.Status().Self.Listen[0], router.IPv4().String()) })
	config := home.CLI("device", "add", "phone")
	wantText(t, config, fmt.Sprintf("Endpoint = %v:51821\n", router.IPv4()))
	connect(t, l, "phone", l.NAT(outer, lab.Ordinary).LAN, config).WaitPing(public.IPv4(), lab.Patience)
	home.CLI("device", "remove", "phone")
	if left := mappings(); strings.Contains(left, "51821") {
		t.Errorf("the router still has\n%s", left)
	}
}

func TestATerminalGetsACodeAndBadInputAddsNothing(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.Require("zbarimg", "script")
	hub := l.Host("hub", l.Internet()).Start()
	hub.IPv4()
	for reason, args := range map[string][]string{
		"only a-z":       {"my phone"},
		"no endpoint":    {"phone", "--endpoint", "example.org\nPostUp = true"},
		"44 characters":  {"phone", "--public-key", "abc"},
		"no usable":      {"phone", "--public-key", strings.Repeat("A", 43) + "="},
		"not both":       {"phone", "--public-key", "abc", "--qr", "phone.png"},
		"not added":      {"phone", "--qr", "missing/phone.png"},
		"offers an exit": {"phone", "--exit"},
	} {
		wantFailure(t, hub.Try(append([]string{"device", "add"}, args...)...), reason)
	}
	if list := hub.CLI("device", "list", "--json"); list != "[]" || listensForDevices(hub.Host) {
		t.Errorf("the port is open, or there are devices: %s", list)
	}

	screen := hub.Host.Run("script", "-qec", fmt.Sprintf("%s device add phone --state-dir %s", hub.Binary, hub.StateDir), "/dev/null")
	config, _, _ := strings.Cut(strings.ReplaceAll(screen, "\r", ""), "\n\n\x1b")
	if scanned := hub.Host.Run("zbarimg", "--quiet", "--raw", "--nodbus", photograph(t, screen)); scanned != config {
		t.Errorf("the code on the screen holds\n%s\nand the screen says\n%s", scanned, config)
	}
	wantFailure(t, hub.Try("device", "add", "phone"), "device remove phone")
}

// photograph draws the black-on-white lines of a dark terminal, and returns the picture's path.
func photograph(t *testing.T, screen string) string {
	const pixels = 6
	picture := image.NewGray(image.Rect(0, 0, 100*pixels, 100*pixels))
	top := 0
	for _, line := range strings.Split(screen, "\x1b[30;107m")[1:] {
		line, _, _ = strings.Cut(line, "\x1b[0m")
		for column, block := range []rune(line) {
			for i := range 2 * pixels * pixels {
				if y := i / pixels; !strings.ContainsRune([]string{"▀█", "▄█"}[y/pixels], block) {
					picture.Set(column*pixels+i%pixels, top+y, color.White)
				}
			}
		}
		top += 2 * pixels
	}
	f, err := os.Create(filepath.Join(t.TempDir(), "screen.png"))
	if err == nil {
		defer f.Close()
		err = png.Encode(f, picture)
	}
	if err != nil {
		t.Fatal(err)
	}
	return f.Name()
}

func TestThePortOutlastsFirewallsAndBadStarts(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.Require("iptables-legacy")
	host := l.Host("hub", l.Internet())
	host.Run("sh", "-ec", host.UFW()+" --force enable; iptables-legacy -P INPUT DROP; iptables-legacy -A INPUT -i edgevpn0 -j ACCEPT")
	const show = "iptables -S; ip6tables -S; iptables-legacy -S"
	before := host.Run("sh", "-ec", show)
	hub := host.Start()
	hub.IPv4()
	p := addPhone(t, l, hub, "phone")
	p.WaitPing(hub.IPv4(), lab.Patience)

	// Another program has the port at the next start. The device knows no other, so the gateway waits for that one.
	hub.Stop()
	if after := host.Run("sh", "-ec", show); after != before {
		t.Errorf("the firewall was left as\n%s", after)
	}
	other := host.ListenPacket("udp", ":51820")
	wantText(t, hub.Start().WaitWarning("devices-failed", lab.Patience), "51820")
	_ = other.Close()
	p.WaitPing(hub.IPv4(), lab.Patience)

	hub.Kill()
	path := hub.StateFiles("devices.json")[0]
	host.Run("truncate", "--size=20", path)
	wantText(t, hub.Start().WaitWarning("devices-failed", lab.Patience), "damaged")
	wantFailure(t, hub.Try("device", "add", "tablet"), "restore it")
	if after := host.Run("sh", "-ec", show); after != before || host.Run("stat", "-c", "%s", path) != "20" {
		t.Errorf("the damaged file was replaced, or the crash has left\n%s", after)
	}
}
