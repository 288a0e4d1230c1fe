//go:build !linux

package platform

import (
	"errors"
	"net/netip"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// SurveyFirewall fails.
func SurveyFirewall(string) ([]types.FirewallChain, error) {
	return nil, errors.New("only the firewalls of Linux can be read")
}

// Listening cannot tell.
func Listening(bool, netip.AddrPort, string) protocol.Listening { return "" }
