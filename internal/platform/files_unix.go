//go:build unix

package platform

import (
	"fmt"
	"os"
)

// IsRoot reports whether this process has all privileges.
func IsRoot() bool { return os.Geteuid() == 0 }

// MakePrivateDir makes a directory, and any above it, for this user alone.
func MakePrivateDir(path string) error { return os.MkdirAll(path, 0o700) }

// CheckPrivate fails if other users have any access to a file or directory.
func CheckPrivate(path string) error {
	info, err := os.Stat(path)
	if err == nil && info.Mode().Perm()&0o077 != 0 {
		return fmt.Errorf("other users have access to %s (%v)", path, info.Mode())
	}
	return err
}
