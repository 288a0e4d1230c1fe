package platform

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
)

// makePublicDir makes a directory that all may read, whatever the umask. One that exists stays as it is.
func makePublicDir(path string) error {
	err := os.Mkdir(path, 0o755)
	if errors.Is(err, fs.ErrExist) {
		return nil
	} else if err != nil {
		return err
	}
	return os.Chmod(path, 0o755)
}

// replaceFile gives a file that content in one step, even if it is a program that runs.
func replaceFile(path string, content []byte, mode fs.FileMode) error {
	aside := path + "~"
	_ = os.Remove(aside) // there is one only after an upgrade on Windows
	if held, err := os.ReadFile(path); err == nil && bytes.Equal(held, content) {
		return os.Chmod(path, mode)
	}
	f, err := os.CreateTemp(filepath.Dir(path), ".new")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	_, err = f.Write(content)
	if err = errors.Join(err, f.Chmod(mode), f.Sync(), f.Close()); err != nil {
		return err
	}
	// Windows lets a program that runs be renamed, but not replaced.
	if err = os.Rename(f.Name(), path); err != nil && os.Rename(path, aside) == nil {
		err = os.Rename(f.Name(), path)
	}
	return err
}

// privateDescriptor returns, in Windows' SDDL, the access list of a directory that inherits nothing and
// hands down full access for the system, the administrators and, unless it is "", the user with that SID.
func privateDescriptor(user string) string {
	list := "D:P(A;OICI;FA;;;SY)(A;OICI;FA;;;BA)"
	if user == "" {
		return "O:BA" + list
	}
	return "O:" + user + list + "(A;OICI;FA;;;" + user + ")"
}

var allowEntry = regexp.MustCompile(`\([OX]?A;[^;]*;[^;]*;[^;]*;[^;]*;([^;)]*)`)

// isPrivateDescriptor reports whether an access list in SDDL lets in no more than privateDescriptor(user) does.
func isPrivateDescriptor(sddl, user string) bool {
	entries := allowEntry.FindAllStringSubmatch(sddl, -1)
	// With no list at all, everybody has access.
	return len(entries) > 0 && !slices.ContainsFunc(entries, func(entry []string) bool { return !slices.Contains([]string{"SY", "BA", user}, entry[1]) })
}
