//go:build unix

package platform

import (
	"context"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
)

// InvokingUser returns the user who ran this process through sudo, or else its own.
func InvokingUser() (uid int) {
	if uid, err := strconv.Atoi(os.Getenv("SUDO_UID")); err == nil && os.Geteuid() == 0 {
		return uid
	}
	return os.Geteuid()
}

// desktopUser is the InvokingUser, whose browser must not run as root.
type desktopUser struct {
	home string
	// Only under sudo:
	credential  *syscall.Credential
	environment []string
}

func findDesktopUser() (desktopUser, error) {
	uid := InvokingUser()
	if uid == os.Geteuid() {
		return desktopUser{home: os.Getenv("HOME")}, nil
	}
	account, err := user.LookupId(strconv.Itoa(uid))
	if err != nil {
		return desktopUser{}, err
	}
	groups, _ := account.GroupIds() // a browser starts without them too
	credential := &syscall.Credential{Uid: uint32(uid)}
	for _, group := range append([]string{account.Gid}, groups...) {
		gid, err := strconv.ParseUint(group, 10, 32)
		if err != nil {
			return desktopUser{}, err
		}
		credential.Groups = append(credential.Groups, uint32(gid))
	}
	credential.Gid = credential.Groups[0]
	environment := []string{"HOME=" + account.HomeDir, "USER=" + account.Username, "LOGNAME=" + account.Username}
	if This == Linux {
		runtimeDir := "/run/user/" + account.Uid
		environment = append(environment, "XDG_RUNTIME_DIR="+runtimeDir, "DBUS_SESSION_BUS_ADDRESS=unix:path="+runtimeDir+"/bus")
	} else {
		credential.Groups = credential.Groups[:1] // macOS takes no more than 16, and looks the others up itself
	}
	// Root's other variables are none of that user's business.
	for _, name := range []string{"PATH", "LANG", "DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY", "XDG_CURRENT_DESKTOP"} {
		if value, isSet := os.LookupEnv(name); isSet {
			environment = append(environment, name+"="+value)
		}
	}
	return desktopUser{account.HomeDir, credential, environment}, nil
}

// folder returns one that the user's browser can read, or "" for that of temporary files, which a snap cannot.
func (u desktopUser) folder() string {
	if _, err := os.Stat(filepath.Join(u.home, "snap")); err == nil {
		return u.home
	}
	return ""
}

func (u desktopUser) own(f *os.File) error {
	if u.credential == nil {
		return nil
	}
	return f.Chown(int(u.credential.Uid), int(u.credential.Gid))
}

func (u desktopUser) open(path string) *exec.Cmd {
	opener := "xdg-open"
	if This == MacOS {
		opener = "open"
	}
	cmd := exec.CommandContext(context.Background(), opener, path)
	// In a session of its own, the browser gets no Ctrl-C that is meant for this process.
	cmd.Env, cmd.SysProcAttr = u.environment, &syscall.SysProcAttr{Credential: u.credential, Setsid: true}
	return cmd
}
