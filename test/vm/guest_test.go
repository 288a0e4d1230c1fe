//go:build vm

// Package vm_test uses the package and the image as a user does, on a Debian
// system that qemu boots with no network but a tap into the lab.
package vm_test

import (
	"bufio"
	"encoding/json"
	"flag"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/mudler/edgevpn/internal/lab"
)

var (
	system     = flag.String("system", "", "the directory that scripts/vm-root prints")
	nfpm       = flag.String("nfpm", "", "the path of nfpm")
	kubernetes = flag.String("kubernetes", "", "the directory of Kubernetes' programs and etcd")
	keep       = flag.Bool("keep", false, "keep the guest of a failed test up, with a root shell, until it is powered off")
)

func TestMain(m *testing.M) { lab.Main(m, lab.Release) }

// patience is lab.Patience for an emulated processor on a busy machine.
const patience = 6 * time.Minute

// Most of these turn off what costs time and has no bearing on the network. Fixed addresses let qemu use again the code that it has translated.
const kernelArgs = "root=/dev/nvme0n1 rw rootwait console=ttyS0 quiet panic=-1 net.ifnames=0 " +
	"mitigations=off norandmaps nokaslr no_timer_check tsc=reliable nowatchdog cryptomgr.notests audit=0 lsm=landlock,yama init_on_alloc=0 rodata=off " +
	"systemd.default_timeout_start_sec=400"

// diagnosis is what a failed test shows of the guest.
const diagnosis = `set +e; edgevpn status; ip -brief address; ip rule; ip route; systemctl --failed
	journalctl --no-pager --no-hostname --exclude-identifier qemu-ga --lines 70 | cut -c -300`

// guest is a running system. Its commands go through qemu's guest agent, so they need no network.
type guest struct {
	t       *testing.T
	lab     *lab.Lab
	qemu    *lab.Process // its log is the console
	sockets string
	agent   net.Conn
	answers *bufio.Reader
	started time.Time
}

// boot starts a fresh copy of the system on lan, with the directory files at /mnt.
func boot(t *testing.T, l *lab.Lab, lan *lab.Net, files string) *guest {
	t.Helper()
	g := &guest{t: t, lab: l, sockets: t.TempDir(), started: time.Now()}
	tap, host := lan.Tap()
	host.Run("mke2fs", "-q", "-t", "ext4", "-O", "^has_journal", "-d", files, "files.img", "1G")
	args := kernelArgs
	if *keep {
		args += " systemd.debug_shell=ttyS1"
	}
	g.qemu = host.Spawn("env", "TMPDIR="+host.Dir, filepath.Join(*system, "qemu"), "-accel", "tcg", "-cpu", "qemu64,+rdrand", "-m", "2G",
		"-nodefaults", "-display", "none", "-kernel", filepath.Join(*system, "vmlinuz"), "-append", args,
		"-serial", "stdio", "-serial", "unix:"+g.sockets+"/shell,server=on,wait=off",
		// Debian's kernel has this driver built in, so it needs no initramfs.
		"-drive", "id=root,if=none,format=raw,snapshot=on,file="+filepath.Join(*system, "disk.img"), "-drive", "id=files,if=none,format=raw,file=files.img",
		"-device", "nvme,serial=disks", "-device", "nvme-ns,drive=root,nsid=1", "-device", "nvme-ns,drive=files,nsid=2",
		"-netdev", "tap,id=lan,script=no,downscript=no,ifname="+tap, "-device", "virtio-net-pci,netdev=lan,romfile=",
		"-chardev", "socket,id=agent,server=on,wait=off,path="+g.sockets+"/agent",
		"-device", "virtio-serial-pci", "-device", "virtserialport,chardev=agent,name=org.qemu.guest_agent.0")
	l.Wait("qemu to start", lab.Patience, func() bool {
		var err error
		g.agent, err = new(net.Dialer).DialContext(t.Context(), "unix", g.sockets+"/agent")
		return err == nil
	})
	g.answers = bufio.NewReader(g.agent)
	t.Cleanup(g.close)
	g.waitBooted()
	g.write("/etc/systemd/system/service.d/emulated.conf", "[Service]\nTimeoutStartSec=400")
	// On a busy machine, dpkg would take so much of the processor that the watchdog fires.
	g.write("/etc/systemd/system/edgevpn.service.d/emulated.conf", "[Service]\nCPUWeight=1000")
	return g
}

func (g *guest) close() {
	if g.t.Failed() {
		g.t.Log(g.try(diagnosis))
	}
	_ = g.agent.Close()
	if g.t.Failed() && *keep {
		fmt.Printf("The guest is still up. For a shell: socat -,rawer,escape=29 UNIX:%s/shell\n", g.sockets)
		g.qemu.Wait(24 * time.Hour)
	}
}

// step logs what the test comes to, and when.
func (g *guest) step(what string) {
	g.t.Helper()
	g.t.Logf("%4.0f s, %3.0f s of processor time: %s", time.Since(g.started).Seconds(), g.qemu.CPU().Seconds(), what)
}

func (g *guest) reboot() {
	g.t.Helper()
	const farewell = "reboot: Restarting system"
	before := strings.Count(g.qemu.Log(), farewell)
	// The agent must have answered by then.
	g.run("(sleep 5; systemctl start --no-block reboot.target) >/dev/null 2>&1 &")
	g.lab.Wait("the guest to shut down", patience, func() bool { return strings.Count(g.qemu.Log(), farewell) > before })
	g.waitBooted()
}

// waitBooted needs no retries, since qemu holds a request until the agent is there.
func (g *guest) waitBooted() {
	g.t.Helper()
	g.run("mount -o ro /dev/nvme0n2 /mnt; systemctl is-system-running --wait || { systemctl --failed; false; }")
	g.step("booted")
}

// request is a command of the guest agent's protocol, with the arguments of those that are used.
type request struct {
	Execute   string `json:"execute"`
	Arguments struct {
		Path    string   `json:"path,omitempty"`
		Args    []string `json:"arg,omitempty"`
		Capture bool     `json:"capture-output,omitempty"`
		PID     int      `json:"pid,omitempty"`
	} `json:"arguments"`
}

// process is what the agent answers to them.
type process struct {
	PID    int    `json:"pid"`
	Exited bool   `json:"exited"`
	Code   int    `json:"exitcode"`
	Signal int    `json:"signal"`
	Stdout []byte `json:"out-data"`
	Stderr []byte `json:"err-data"`
}

func (g *guest) ask(r request) (process, error) {
	var answer struct {
		Return process
		Error  *struct{ Desc string }
	}
	if err := json.NewEncoder(g.agent).Encode(r); err != nil {
		return answer.Return, err
	}
	line, err := g.answers.ReadBytes('\n')
	if err == nil {
		err = json.Unmarshal(line, &answer)
	}
	if answer.Error != nil {
		err = fmt.Errorf("the agent says: %s", answer.Error.Desc)
	}
	return answer.Return, err
}

// try runs a script as root, in /mnt, for at most patience.
func (g *guest) try(script string) lab.Result {
	start, status := request{Execute: "guest-exec"}, request{Execute: "guest-exec-status"}
	start.Arguments.Path, start.Arguments.Capture = "/bin/sh", true
	start.Arguments.Args = []string{"-ec", "export HOME=/root; cd /mnt\n" + script}
	_ = g.agent.SetDeadline(time.Now().Add(patience))
	p, err := g.ask(start)
	status.Arguments.PID = p.PID
	for pause := 200 * time.Millisecond; err == nil && !p.Exited; pause = min(pause*3/2, time.Second) {
		time.Sleep(pause)
		p, err = g.ask(status)
	}
	if err != nil {
		return lab.Result{Code: -1, Stderr: err.Error()}
	}
	return lab.Result{Code: p.Code - p.Signal, Stdout: string(p.Stdout), Stderr: string(p.Stderr)}
}

// run is try that must succeed. It returns the output, trimmed.
func (g *guest) run(script string) string {
	g.t.Helper()
	result := g.try(script)
	if !result.OK() {
		g.t.Fatalf("%s: %v", script, result)
	}
	return strings.TrimSpace(result.Stdout)
}

// write saves a file in the guest.
func (g *guest) write(path, content string) {
	g.t.Helper()
	g.run(fmt.Sprintf("mkdir -p %s; cat >%s <<'END'\n%s\nEND", filepath.Dir(path), path, content))
}

// wait runs a script until it succeeds and prints text.
func (g *guest) wait(script, text string) {
	g.t.Helper()
	eventually(g.t, script, text, func() lab.Result { return g.try(script) })
}

// eventually pauses between attempts, which take the guest's only processor from what they wait for.
func eventually(t *testing.T, what, text string, attempt func() lab.Result) {
	t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(2 * time.Second) {
		result := attempt()
		if result.OK() && strings.Contains(result.Stdout, text) {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("%s: want %q, got %v", what, text, result)
		}
	}
}

// inProject returns the absolute path of a file of this clone.
func inProject(t *testing.T, name string) string {
	t.Helper()
	dir, err := os.Getwd()
	if err != nil {
		t.Fatal(err)
	}
	return filepath.Join(dir, "../..", name)
}
