package platform

import (
	"context"
	"os"
	"os/exec"
)

// InvokingUser returns -1, since Windows does not number its users.
func InvokingUser() (uid int) { return -1 }

// desktopUser is this process's, whose folder of temporary files is private.
type desktopUser struct{}

func findDesktopUser() (desktopUser, error) { return desktopUser{}, nil }

func (desktopUser) folder() string { return "" }

func (desktopUser) own(*os.File) error { return nil }

// open asks the desktop's shell, so that the browser does not get an administrator's rights.
func (desktopUser) open(path string) *exec.Cmd {
	return exec.CommandContext(context.Background(), "explorer.exe", path)
}
