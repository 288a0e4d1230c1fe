// Package names_test runs the daemon in the lab, and tests its addresses and
// names with ping, dig and systemd-resolved.
package names_test

import (
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mudler/edgevpn/internal/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

const (
	// lease is the shortest that a node may have.
	lease      = 10 * time.Second
	shortLease = "--ownership-ttl=10"
	// slack is what polling and a busy machine may add to a stated time.
	slack = 3 * time.Second

	domain = ".edgevpn.internal"
)

func newLab(t *testing.T, options ...lab.Option) *lab.Lab {
	t.Helper()
	l := lab.New(t, options...)
	l.Require("dig")
	return l
}

// dig asks the host's daemon at its default address.
func dig(d *lab.Daemon, args ...string) string {
	return digAt(d.Host, netip.MustParseAddrPort("127.0.0.1:15353"), args...)
}

var responseCode = regexp.MustCompile(`status: (\w+)`)

// digAt returns the data of the answer's records, or its code if it has none.
func digAt(h *lab.Host, server netip.AddrPort, args ...string) string {
	r := h.Try("dig", slices.Concat([]string{
		"-r", "@" + server.Addr().String(), "-p", fmt.Sprint(server.Port()), "+noall", "+comments", "+answer", "+tries=1", "+time=6",
	}, args)...)
	var data []string
	for line := range strings.Lines(r.Stdout) {
		if fields := strings.Fields(line); len(fields) > 4 && line[0] != ';' {
			data = append(data, strings.Join(fields[4:], " "))
		}
	}
	if code := responseCode.FindStringSubmatch(r.Stdout); code == nil {
		return "no answer"
	} else if len(data) == 0 {
		return code[1]
	}
	return strings.Join(data, " ")
}

// waitFor asks until the answer is the one wanted.
func waitFor(t *testing.T, l *lab.Lab, within time.Duration, what string, want any, ask func() string) {
	t.Helper()
	got, done := "", false
	defer func() {
		if !done {
			t.Logf("the last answer was %q", got)
		}
	}()
	l.Wait(fmt.Sprintf("%s to give %v", what, want), within, func() bool { got = ask(); return got == fmt.Sprint(want) })
	done = true
}

// waitDig waits until the daemon's resolver gives that answer.
func waitDig(t *testing.T, l *lab.Lab, d *lab.Daemon, want any, args ...string) {
	t.Helper()
	waitFor(t, l, lab.Patience, fmt.Sprint(args, " on ", d.Host.Name), want, func() string { return dig(d, args...) })
}

func equal(t *testing.T, what, got string, want any) {
	t.Helper()
	if got != fmt.Sprint(want) {
		t.Errorf("%s: got %q, want %q", what, got, fmt.Sprint(want))
	}
}

// refused runs a command that must fail, and say why.
func refused(t *testing.T, d *lab.Daemon, why string, args ...string) {
	t.Helper()
	if r := d.Try(args...); r.Code != 1 || !strings.Contains(r.Stderr, why) || strings.Contains(r.Stderr, "\x1b") {
		t.Errorf("%q on %s: want a refusal with %q, got %v", args, d.Host.Name, why, r)
	}
}

// waitEstablished waits until every daemon has settled on who owns a key.
func waitEstablished(l *lab.Lab, bucket, key string, daemons ...*lab.Daemon) {
	for _, d := range daemons {
		l.Wait(fmt.Sprintf("%s/%s to be established on %s", bucket, key, d.Host.Name), lab.Patience, func() bool {
			why, err := d.Request("GET", "/api/why/"+bucket+"/"+key, "")
			return err == nil && strings.Contains(why, `"established"`)
		})
	}
}
