package platform

import (
	"net"
	"os"
	"os/exec"
	"strconv"
	"testing"
)

func TestAPassedSocketServesAgainAfterDown(t *testing.T) {
	if os.Getenv("LISTEN_FDS") != "" { // in the process that was passed it
		t.Setenv("LISTEN_PID", strconv.Itoa(os.Getpid()))
		for start := range 2 {
			l := PassedListener()
			if l == nil {
				t.Fatalf("there is no socket at start %d", start+1)
			}
			_ = l.Close()
		}
		return
	}
	l, err := net.ListenUnix("unix", &net.UnixAddr{Name: "@edgevpn-test-" + strconv.Itoa(os.Getpid())})
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	socket, err := l.File()
	if err != nil {
		t.Fatal(err)
	}
	defer socket.Close()
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env, child.ExtraFiles = append(os.Environ(), "LISTEN_FDS=1"), []*os.File{socket}
	if out, err := child.CombinedOutput(); err != nil {
		t.Errorf("%v: %s", err, out)
	}
}
