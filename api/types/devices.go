package types

import (
	"encoding/base64"
	"errors"
	"net/netip"
	"strings"
	"time"
)

// PathGateway is the Route.Path of a WireGuard device. Its Via is the gateway.
const PathGateway = "gateway"

// WireGuardKey is a key of WireGuard's. It prints and marshals as `wg` has it, in base64.
type WireGuardKey [32]byte

func (k WireGuardKey) String() string { return base64.StdEncoding.EncodeToString(k[:]) }

// MarshalText implements encoding.TextMarshaler.
func (k WireGuardKey) MarshalText() ([]byte, error) { return []byte(k.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler. Its error never quotes the text.
func (k *WireGuardKey) UnmarshalText(text []byte) error {
	raw, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(strings.TrimSpace(string(text)), "="))
	if err != nil || len(raw) != len(k) {
		return errors.New("a WireGuard key is 44 characters of base64, as `wg pubkey` prints it")
	}
	*k = WireGuardKey(raw)
	return nil
}

// Device is a WireGuard client that is on the network through a gateway.
type Device struct {
	ID        PeerID       `json:"id"`
	Name      string       `json:"name"`
	DNSName   string       `json:"dns_name,omitempty"`
	Addresses []netip.Addr `json:"addresses"`
	Gateway   PeerID       `json:"gateway"`
	Tags      []string     `json:"tags"`
	// Live says that it has a session with its gateway. Other members know only that the gateway is live.
	Live bool `json:"live"`

	// Only its gateway knows the rest.
	PublicKey WireGuardKey   `json:"public_key,omitzero"`
	Exit      PeerID         `json:"exit,omitempty"`
	Problem   string         `json:"problem,omitempty"` // why it is not on the network
	Endpoint  netip.AddrPort `json:"endpoint,omitzero"` // where it was last heard from
	Handshake time.Time      `json:"handshake,omitzero"`
	RxBytes   uint64         `json:"rx_bytes,omitempty"`
	TxBytes   uint64         `json:"tx_bytes,omitempty"`
}

// NewDevice asks a node to be a device's gateway.
type NewDevice struct {
	Name      string       `json:"name"`
	PublicKey WireGuardKey `json:"public_key"`
	// Endpoint is where the device finds the gateway, as HOST or HOST:PORT. The default is the gateway's public address.
	Endpoint string `json:"endpoint,omitempty"`
	// Exit sends all its traffic through an exit: ExitNode, or else the one that the gateway is, or uses, or the only one.
	Exit     bool   `json:"exit,omitempty"`
	ExitNode string `json:"exit_node,omitempty"`
}

// DeviceConfig is all of a device's WireGuard configuration but its private key.
type DeviceConfig struct {
	ID         PeerID         `json:"id"`
	Name       string         `json:"name"`
	Addresses  []netip.Addr   `json:"addresses"`
	DNS        netip.Addr     `json:"dns"`
	Domains    []string       `json:"domains"`
	GatewayKey WireGuardKey   `json:"gateway_key"`
	Endpoint   string         `json:"endpoint"`
	AllowedIPs []netip.Prefix `json:"allowed_ips"`
	// Notes are for the user: what stands between the device and the network.
	Notes []string `json:"notes"`
}
