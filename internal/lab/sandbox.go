package lab

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// The outer process talks to the sandboxed one through these variables.
const (
	envModuleRoot  = "EDGEVPN_LAB_ROOT"        // set only inside the sandbox
	envBuildDir    = "EDGEVPN_LAB_BUILD"       // where the programs were built
	envBuildError  = "EDGEVPN_LAB_BUILD_ERROR" // why they were not
	envUnavailable = "EDGEVPN_LAB_UNAVAILABLE" // why there is no sandbox
)

const (
	// scratchDir gets a memory file system of its own in the sandbox. The path
	// exists on every Linux, and is short enough for Unix sockets below it.
	scratchDir = "/dev/shm"
	binDir     = scratchDir + "/bin"

	// exitNoSandbox tells the outer process that the kernel refused a mount.
	exitNoSandbox = 77

	// parallelTests is the default of go test -parallel. Lab tests mostly wait,
	// so it does not follow the number of cores.
	parallelTests = "4"
)

// Main is the body of TestMain in a package that uses the lab. It builds
// edgevpn and any further main packages, which hosts then find on their PATH,
// and runs the tests in a sandbox.
//
// The sandbox is a copy of the test process in new network, mount and process
// namespaces, and in a user namespace when not root. It has no network but
// loopback, and it is process 1: however it ends, the kernel ends all that it
// started, and with that go the hosts, mounts and files.
func Main(m *testing.M, packages ...string) {
	if os.Getenv(envModuleRoot) != "" {
		if err := furnishSandbox(); err != nil {
			fmt.Fprintln(os.Stderr, "lab:", err)
			os.Exit(exitNoSandbox)
		}
		if err := flag.Set("test.parallel", parallelTests); err != nil {
			panic(err)
		}
		os.Exit(m.Run())
	}
	code, err := runSandbox(packages)
	if err != nil {
		// Tests that need no lab still run; New skips the others.
		if err := os.Setenv(envUnavailable, err.Error()); err != nil {
			panic(err)
		}
		code = m.Run()
	}
	os.Exit(code)
}

// runSandbox returns the tests' exit code, or why they could not be started.
func runSandbox(packages []string) (int, error) {
	tun, err := os.OpenFile("/dev/net/tun", os.O_RDWR, 0)
	if err != nil {
		return 0, fmt.Errorf("no TUN devices: %w", err)
	}
	_ = tun.Close()

	root, err := moduleRoot()
	if err != nil {
		return 0, err
	}
	cmd := exec.CommandContext(context.Background(), "/proc/self/exe", os.Args[1:]...)
	cmd.Args[0] = os.Args[0]
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.Env = append(os.Environ(), envModuleRoot+"="+root,
		"PATH="+binDir+":"+os.Getenv("PATH")+":/usr/sbin:/sbin")
	if dir, err := build(root, packages); err != nil {
		cmd.Env = append(cmd.Env, envBuildError+"="+err.Error())
	} else {
		cmd.Env = append(cmd.Env, envBuildDir+"="+dir)
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWNET | unix.CLONE_NEWNS | unix.CLONE_NEWPID,
		Pdeathsig:  unix.SIGKILL,
	}
	if os.Geteuid() != 0 {
		cmd.SysProcAttr.Cloneflags |= unix.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}

	// The parent-death signal follows the thread that forked, not the process.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	const advice = "run the tests as root, or allow user namespaces"
	if err := cmd.Run(); cmd.ProcessState == nil {
		return 0, fmt.Errorf("cannot create namespaces (%w): %s", err, advice)
	}
	switch code := cmd.ProcessState.ExitCode(); code {
	case exitNoSandbox:
		return 0, errors.New("cannot mount in a new namespace: " + advice)
	case -1:
		fmt.Fprintln(os.Stderr, "lab: the tests ended with", cmd.ProcessState)
		return 1, nil
	default:
		return code, nil
	}
}

// furnishSandbox is the first thing that the sandboxed process does.
func furnishSandbox() error {
	if os.Getpid() != 1 {
		return fmt.Errorf("%s is set outside the sandbox; unset it", envModuleRoot)
	}
	for _, m := range []mount{
		{target: "/", flags: unix.MS_REC | unix.MS_PRIVATE},
		{source: "proc", target: "/proc", kind: "proc", flags: mountInert},
		{source: "tmpfs", target: scratchDir, kind: "tmpfs"},
	} {
		if err := m.apply(); err != nil {
			return err
		}
	}
	if err := installPrograms(os.Getenv(envBuildDir)); err != nil {
		return err
	}
	if err := hideMachine(filepath.Join(scratchDir, "sandbox")); err != nil {
		return err
	}
	// Hosts must see a disk that is mounted there later. This comes last, or the
	// mounts above would share too, and hosts would cover each other's files.
	if err := (mount{target: scratchDir, flags: unix.MS_SHARED}).apply(); err != nil {
		return err
	}
	return loopbackUp()
}

// hostsFile is what /etc/hosts holds at first.
const hostsFile = "127.0.0.1 localhost\n::1 localhost\n"

// hideMachine covers the machine's resolver and hosts file, its D-Bus and other sockets,
// and its services' state with files from dir, in the caller's mount namespace.
func hideMachine(dir string) error {
	files := map[string]string{"/etc/resolv.conf": "nameserver 127.0.0.1\n", "/etc/hosts": hostsFile}
	// They may be links into /run, which must be followed before /run is covered.
	targets := map[string]string{}
	for name := range files {
		if target, err := filepath.EvalSymlinks(name); err == nil {
			targets[name] = target
		} else if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	for _, target := range []string{"/run", "/var/lib"} {
		source := filepath.Join(dir, target)
		if err := os.MkdirAll(source, 0o755); err != nil {
			return err
		}
		if err := bind(source, target); err != nil {
			return err
		}
	}
	for name, target := range targets {
		if err := cover(target, filepath.Join(dir, name), files[name]); err != nil {
			return err
		}
	}
	return nil
}

// cover mounts source, a new file with that content, over target.
func cover(target, source, content string) error {
	if err := writeFile(source, content); err != nil {
		return err
	}
	if strings.HasPrefix(target, "/run/") {
		if err := writeFile(target, ""); err != nil {
			return err
		}
	}
	return bind(source, target)
}

func writeFile(path, content string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, []byte(content), 0o644)
}

func loopbackUp() error {
	lo, err := netlink.LinkByName("lo")
	if err != nil {
		return err
	}
	return netlink.LinkSetUp(lo)
}

const mountInert = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC

type mount struct {
	source, target, kind, options string
	flags                         uintptr
}

func (m mount) apply() error {
	if err := unix.Mount(m.source, m.target, m.kind, m.flags, m.options); err != nil {
		return fmt.Errorf("mount %s: %w", m.target, err)
	}
	return nil
}

func bind(source, target string) error {
	return mount{source: source, target: target, flags: unix.MS_BIND}.apply()
}
