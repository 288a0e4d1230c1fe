package devices

import (
	"strings"
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
)

func TestPingTriesADevicesPort(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	hub := l.Host("hub", l.Internet()).Start()
	nas := l.Host("nas", l.Internet()).Start(hub.Bootstrap())
	hub.IPv4()
	nas.IPv4()
	config := hub.CLI("device", "add", "phone")
	waitSaid := func(words string) {
		for _, d := range []*lab.Daemon{hub, nas} {
			l.Wait(d.Host.Name+" to say "+words, lab.Patience, func() bool { return strings.Contains(d.Try("ping", "phone:80").Stdout, words) })
		}
	}
	waitSaid("offline: the device phone")

	p := connect(t, l, "phone", l.Internet(), config)
	serveMirror(p.Host, 80)
	p.Firewall("input", "tcp dport 82 reject")
	p.WaitPing(hub.IPv4(), lab.Patience)
	waitSaid("open: phone answers")
	for _, d := range []*lab.Daemon{hub, nas} {
		wantText(t, d.Try("ping", "phone:81").Stdout, "refused: phone refuses port 81/tcp")
		wantText(t, d.Try("ping", "["+p.v6.String()+"]:82").Stdout, "firewall-rejects: ", "came from "+p.v6.String())
	}
}
