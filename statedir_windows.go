package edgevpn

import "github.com/mudler/edgevpn/internal/platform"

// SystemStateDir is the default state directory of an administrator: EdgeVPN in ProgramData.
var SystemStateDir = platform.SystemStateDir
