package managed

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mudler/edgevpn/internal/lab"
)

// console is a command that runs at a terminal.
type console struct {
	t      *testing.T
	cmd    *exec.Cmd
	device *os.File
	screen string // all that it has shown
	read   int    // how much of that has been waited for
}

func atConsole(t *testing.T, d *lab.Daemon, args ...string) *console {
	t.Helper()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	fd, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	check(err)
	c := &console{t: t, cmd: d.Host.Command(d.Binary, append(args, "--state-dir", d.StateDir)...), device: os.NewFile(uintptr(fd), "terminal")}
	t.Cleanup(func() { _ = c.device.Close() })
	check(unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(fd, unix.TIOCGPTN)
	check(err)
	far, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	check(err)
	defer far.Close()
	c.cmd.Stdin, c.cmd.Stdout, c.cmd.Stderr = far, far, far
	check(c.cmd.Start())
	return c
}

// answer waits for a question, types a line, and returns what was shown before the question.
func (c *console) answer(question, line string) (shown string) {
	c.t.Helper()
	_ = c.device.SetDeadline(time.Now().Add(lab.Patience))
	for buffer := make([]byte, 4096); !strings.Contains(c.screen[c.read:], question); {
		n, err := c.device.Read(buffer)
		if c.screen += string(buffer[:n]); err != nil {
			c.t.Fatalf("waiting for %q: %v, after:\n%s", question, err, c.screen)
		}
	}
	shown, _, _ = strings.Cut(c.screen[c.read:], question)
	c.read += len(shown) + len(question)
	if _, err := fmt.Fprintln(c.device, line); err != nil {
		c.t.Fatal(err)
	}
	return shown
}
