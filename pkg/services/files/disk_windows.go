package files

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/windows"
)

// openLocked opens a partial file for this process alone, unless it is a link to something else.
func openLocked(path string, create int, _ fs.FileMode) (*os.File, error) {
	name, err := windows.UTF16PtrFromString(path)
	if err != nil {
		return nil, err
	}
	disposition := uint32(windows.OPEN_EXISTING)
	if create != 0 {
		disposition = windows.OPEN_ALWAYS
	}
	// Nobody else may write, but the file can be renamed while it is open.
	handle, err := windows.CreateFile(name, windows.GENERIC_READ|windows.GENERIC_WRITE, windows.FILE_SHARE_DELETE,
		nil, disposition, windows.FILE_ATTRIBUTE_NORMAL|windows.FILE_FLAG_OPEN_REPARSE_POINT, 0)
	if errors.Is(err, windows.ERROR_SHARING_VIOLATION) {
		return nil, errLocked
	} else if err != nil {
		return nil, err
	}
	f := os.NewFile(uintptr(handle), path)
	var info windows.ByHandleFileInformation
	if windows.GetFileInformationByHandle(handle, &info) != nil || info.NumberOfLinks != 1 || info.FileAttributes&windows.FILE_ATTRIBUTE_REPARSE_POINT != 0 {
		_ = f.Close()
		return nil, fmt.Errorf("%q is not this user's own file: remove it", path)
	}
	return f, nil
}

// freeSpace returns the bytes that this user can still write to f's volume.
func freeSpace(f *os.File) (int64, bool) {
	var free uint64
	dir, err := windows.UTF16PtrFromString(filepath.Dir(f.Name()))
	known := err == nil && windows.GetDiskFreeSpaceEx(dir, &free, nil, nil) == nil
	return int64(free), known
}

// copyOwner does nothing: the file takes its rights from its directory.
func copyOwner(*os.File, fs.FileInfo) {}
