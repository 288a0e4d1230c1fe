package userspace

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
)

// embed runs one of the programs that TestMain has built, after the words of wrapper.
func embed(l *lab.Lab, h *lab.Host, program, token string, wrapper ...string) *lab.Process {
	args := append([]string{"-C", h.Dir, "EDGEVPNTOKEN=" + strings.TrimSpace(token)}, wrapper...)
	return h.Spawn("env", append(args, filepath.Join(filepath.Dir(l.Binary()), program))...)
}

// waitAddress returns the IPv4 address of the one peer that d has.
func waitAddress(d *lab.Daemon) (address string) {
	d.WaitFor("the program's address", lab.Patience, func(s lab.Status) bool {
		for _, p := range s.Peers {
			for _, a := range p.Addresses {
				if a.Is4() {
					address = a.String()
				}
			}
		}
		return address != ""
	})
	return address
}

func TestTheExampleGreetsMembersByNameAndTag(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	lan := l.LAN()
	admin := l.Host("admin", lan).Daemon()
	admin.Token = strings.TrimSpace(admin.Host.Run(l.Binary(), "network", "create", "--state-dir", admin.StateDir))
	admin.Start()
	embed(l, l.Host("job", lan), "wiki", admin.CLI("invite"), "setpriv", "--bounding-set=-all", "--inh-caps=-all")
	wiki := waitAddress(admin)

	laptop := l.Host("laptop", lan).Daemon()
	laptop.Token = strings.TrimSpace(admin.CLI("invite", "--tag", "dev"))
	laptop.Start()
	waitFetch(l, laptop.Host, "", wiki, "Hello, laptop. Your tags are [dev].")
	waitFetch(l, admin.Host, "", wiki, "Hello, admin. Your tags are [].")
}

func TestAProgramWithAnInterfaceStaysInTheTunnel(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	lan := l.LAN()
	member, h := l.Host("member", lan).Start("--address", "10.1.0.1/24"), l.Host("onhost", lan)
	serveMirror(member.Host, ":80")
	embed(l, h, "onhost", member.Token)
	program := waitAddress(member)

	waitFetch(l, member.Host, "", program+"/?member:80", "member reaches 10.1.0.1:80")
	waitFetch(l, member.Host, "", program+"/?onhost:80", "member reaches "+program+":80")
	if got := fetch(member.Host, "", program+"/?"+member.Host.IPv4().String()+":80"); !strings.Contains(got, "no live member has that address") {
		t.Errorf("dialling an address on the LAN gives %q", got)
	}
	if got := fetch(member.Host, "", h.IPv4().String()); !strings.Contains(got, "connection refused") {
		t.Errorf("the listener answers on the LAN: %q", got)
	}
}
