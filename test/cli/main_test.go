// Package cli tests what users type, against the built binary.
package cli

import (
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }
