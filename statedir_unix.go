//go:build !windows

package edgevpn

import "github.com/mudler/edgevpn/internal/platform"

// SystemStateDir is the default state directory of root: /var/lib/edgevpn, or on macOS /Library/Application Support/EdgeVPN.
const SystemStateDir = platform.SystemStateDir
