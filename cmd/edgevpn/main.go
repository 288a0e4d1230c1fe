// Command edgevpn runs a full-mesh VPN from one shared token.
package main

import (
	"os"

	"github.com/mudler/edgevpn/internal/cli"
)

func main() { os.Exit(cli.Main()) }
