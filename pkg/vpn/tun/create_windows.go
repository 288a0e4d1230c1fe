package tun

import (
	"crypto/sha256"
	"encoding/binary"
	"os"
	"path/filepath"
	"runtime"

	"golang.org/x/sys/windows"
	wireguard "golang.zx2c4.com/wireguard/tun"
)

func create(name string, mtu int) (wireguard.Device, error) {
	// These are the places where Wintun's bindings look. The library stays loaded for them.
	if _, err := windows.LoadLibraryEx("wintun.dll", 0, windows.LOAD_LIBRARY_SEARCH_APPLICATION_DIR|windows.LOAD_LIBRARY_SEARCH_SYSTEM32); err != nil {
		self, _ := os.Executable()
		return nil, explainWintun(err, filepath.Dir(self), runtime.GOARCH)
	}
	// With the same GUID at every start, Windows remembers the network's firewall profile.
	sum := sha256.Sum256([]byte("edgevpn adapter " + name))
	guid := windows.GUID{
		Data1: binary.LittleEndian.Uint32(sum[:]), Data2: binary.LittleEndian.Uint16(sum[4:]), Data3: binary.LittleEndian.Uint16(sum[6:]), Data4: [8]byte(sum[8:]),
	}
	return wireguard.CreateTUNWithRequestedGUID(name, &guid, mtu)
}
