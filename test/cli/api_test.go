package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
)

// curl returns an answer's body and then its status code.
func curl(h *lab.Host, args ...string) string {
	return h.Try("curl", append([]string{"--silent", "--write-out", "%{http_code}"}, args...)...).Stdout
}

func TestAPIBeyondLoopbackNeedsItsToken(t *testing.T) {
	t.Parallel()
	const secret = "0123456789abcdef"
	l, a, b := pair(t, "--api", "--api-listen", ":8080", "--api-token", secret)
	l.Require("curl")
	url := "http://" + b.Host.IPv4().String() + ":8080/api/summary"
	wantWords(t, curl(a.Host, url), "Bearer", "\n401")
	wantWords(t, curl(a.Host, "--oauth2-bearer", secret, url), b.ID(), "\n200")

	if sockets := a.Host.Run("ss", "-Hltn", "sport = :8080"); sockets != "" {
		t.Errorf("a daemon without --api listens on %s", sockets)
	}
	sockets, _ := filepath.Glob(filepath.Join(a.StateDir, "*", "*", "control.sock"))
	if len(sockets) != 1 {
		t.Fatalf("control sockets: %q", sockets)
	}
	if info, err := os.Stat(sockets[0]); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the control socket: %v, %v; want mode 0600", info, err)
	}
}

func TestOtherLocalUsersOnlyRead(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Large)
	l.Require("curl", "setpriv")
	l.RequireUsers()
	as := func(uid string) []string {
		return []string{"setpriv", "--reuid", uid, "--regid", uid, "--clear-groups"}
	}
	h := l.Host("a", l.LAN())
	d := h.Daemon("start", "--api")
	d.Wrapper = as("1000")
	h.Run("install", "-d", "-o", "1000", "-m", "700", d.StateDir)
	d.Start()
	h.Spawn(l.Binary(), "api", "--listen", "[::1]:8081").WaitLog("serving the API", lab.Patience)
	call := func(uid, method, url string) string {
		return h.Try("setpriv", append(as(uid)[1:], "curl", "--silent", "--write-out", "%{http_code}", "-X", method, url)...).Stdout
	}

	for _, api := range []string{"http://127.0.0.1:8080/api", "http://[::1]:8081/api"} {
		wantWords(t, call("0", "PUT", api+"/ledger/notes/key/root"), "\n200")
		for path, method := range map[string]string{
			"/ledger/notes/key/other": "PUT", "/ledger/notes": "DELETE", "/release/notes/key": "POST", "/dns": "POST", "/peergate/disable": "PUT",
		} {
			wantWords(t, call("2000", method, api+path), "user 2000 may only read", "--api-token", "\n403")
		}
		wantWords(t, call("2000", "GET", api+"/ledger/notes/key"), "root", "\n200")
		wantWords(t, call("2000", "POST", api+"/verify"), "\n200")
	}
	// The second is a client whose sockets are IPv6 ones, as Java's are.
	for _, host := range []string{"127.0.0.1", "[::ffff:127.0.0.1]"} {
		wantWords(t, call("1000", "PUT", "http://"+host+":8080/api/ledger/notes/key/own"), "\n200")
	}
}

func TestAPICommandUsesTheDaemonOrElseItsOwnNode(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Large)
	l.Require("curl")
	lan := l.LAN()
	a := l.Host("a", lan).Start()
	a.Host.Spawn(l.Binary(), "api").WaitLog("serving the API", lab.Patience)
	b := l.Host("b", lan).Start("api")
	b.WaitLog("serving the API", lab.Patience)

	const api = "http://127.0.0.1:8080/api"
	wantWords(t, curl(a.Host, api+"/summary"), a.ID())
	wantWords(t, curl(a.Host, "-X", "PUT", api+"/ledger/notes/key/abc"), `{"State":"Announcing"}`)
	l.Wait("the write to reach b", lab.Patience, func() bool {
		return strings.HasPrefix(curl(b.Host, api+"/ledger/notes/key"), `"\"abc\""`)
	})
	wantWords(t, curl(a.Host, api+"/mesh"), "\n404")
	wantWords(t, curl(a.Host, "-H", "Origin: http://evil.example", api+"/status"), "\n403")
	if links := b.Host.Run("ip", "-brief", "link"); strings.Contains(links, "edgevpn") {
		t.Errorf("the api command made a device:\n%s", links)
	}
}
