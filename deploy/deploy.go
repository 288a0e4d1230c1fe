// Package deploy holds the files that run EdgeVPN under systemd and in containers.
package deploy

import "embed"

// Units holds the systemd units, in the folder "systemd". The packages ship the same files.
//
//go:embed systemd/*.service
var Units embed.FS
