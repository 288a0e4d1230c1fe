package platform

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"unsafe"

	"golang.org/x/sys/windows"
)

// SystemStateDir is the state directory of the main service.
var SystemStateDir = inKnownFolder(windows.FOLDERID_ProgramData, `C:\ProgramData`)

// inKnownFolder asks the system and not the environment, which differs for a service.
func inKnownFolder(id *windows.KNOWNFOLDERID, usual string) string {
	folder, err := windows.KnownFolderPath(id, windows.KF_FLAG_DEFAULT)
	if err != nil {
		folder = usual
	}
	return filepath.Join(folder, "EdgeVPN")
}

// IsRoot reports whether this process is elevated, as a service of the system's is too.
func IsRoot() bool { return windows.GetCurrentProcessToken().IsElevated() }

// plainUser returns the SID of this process's user, and for its files' sake "" in place of it if the process is elevated.
func plainUser() (sid *windows.SID, name string, err error) {
	user, err := windows.GetCurrentProcessToken().GetTokenUser()
	if err != nil {
		return nil, "", err
	} else if IsRoot() {
		return user.User.Sid, "", nil
	}
	return user.User.Sid, user.User.Sid.String(), nil
}

func isServiceDir(path string) bool {
	return strings.EqualFold(filepath.Dir(path), filepath.Dir(SystemStateDir)) &&
		strings.HasPrefix(strings.ToLower(path), strings.ToLower(SystemStateDir))
}

// MakePrivateDir makes a directory, and any above it, for the system, the administrators and this user alone.
// What is made in it inherits that. Any user may make a folder in ProgramData, so one that is another's is refused.
func MakePrivateDir(path string) error {
	path, err := filepath.Abs(path)
	if err != nil {
		return err
	}
	parent := filepath.Dir(path)
	if _, err := os.Stat(parent); parent != path && (errors.Is(err, fs.ErrNotExist) || isServiceDir(parent)) {
		if err := MakePrivateDir(parent); err != nil {
			return err
		}
	}
	user, name, err := plainUser()
	if err != nil {
		return err
	}
	private, err := windows.SecurityDescriptorFromString(privateDescriptor(name))
	if err != nil {
		return err
	}
	wide, err := windows.UTF16PtrFromString(path)
	if err != nil {
		return err
	}
	err = windows.CreateDirectory(wide, &windows.SecurityAttributes{Length: uint32(unsafe.Sizeof(windows.SecurityAttributes{})), SecurityDescriptor: private})
	if errors.Is(err, windows.ERROR_ALREADY_EXISTS) {
		err = makePrivate(path, user, private)
	}
	if err != nil {
		return &fs.PathError{Op: "mkdir", Path: path, Err: err}
	}
	return nil
}

// makePrivate gives a directory that exists the access list of private.
func makePrivate(path string, user *windows.SID, private *windows.SECURITY_DESCRIPTOR) error {
	if info, err := os.Lstat(path); err != nil {
		return err
	} else if info.Mode().Type() != fs.ModeDir {
		return errors.New("it is a file, a link or a junction")
	}
	found, err := windows.GetNamedSecurityInfo(path, windows.SE_FILE_OBJECT, windows.OWNER_SECURITY_INFORMATION)
	if err != nil {
		return err
	}
	owner, _, err := found.Owner()
	if err != nil {
		return err
	}
	if owner == nil || !owner.IsWellKnown(windows.WinLocalSystemSid) && !owner.IsWellKnown(windows.WinBuiltinAdministratorsSid) && (isServiceDir(path) || !owner.Equals(user)) {
		return errors.New("it belongs to a user who could read what is put there, so it must be deleted or given to the administrators")
	}
	if CheckPrivate(path) == nil {
		return nil
	}
	list, _, err := private.DACL()
	if err != nil {
		return err
	}
	return windows.SetNamedSecurityInfo(path, windows.SE_FILE_OBJECT, windows.DACL_SECURITY_INFORMATION|windows.PROTECTED_DACL_SECURITY_INFORMATION, nil, nil, list, nil)
}

// CheckPrivate fails if other users have any access to a file or directory.
func CheckPrivate(path string) error {
	_, name, err := plainUser()
	if err != nil {
		return err
	}
	found, err := windows.GetNamedSecurityInfo(path, windows.SE_FILE_OBJECT, windows.DACL_SECURITY_INFORMATION)
	if err == nil && !isPrivateDescriptor(found.String(), name) {
		return fmt.Errorf("other users have access to %s (%s)", path, found)
	}
	return err
}
