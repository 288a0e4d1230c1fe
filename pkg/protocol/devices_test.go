package protocol

import (
	"bytes"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"
)

func TestADeviceIsOnlyItsGateways(t *testing.T) {
	gateway, other := PeerID(bytes.Repeat([]byte{1}, 32)), PeerID(bytes.Repeat([]byte{2}, 32))
	id := DeviceID(gateway, []byte("key"))
	// Revocations, policies and the device's IPv6 address hold the ID, so it must never change.
	if want := peer.ID("\x00\x2fD") + gateway + "\x2c\x70\xe1\x2b\x7a\x06\x46\xf9"; id != want {
		t.Errorf("the ID is %x, want %x", string(id), string(want))
	}
	if got, ok := DeviceRef(id.String()).Of(gateway); !ok || got != id || HasPublicKey(id) {
		t.Errorf("its gateway's entry is for %s, or the ID passes for a node's", got)
	}
	for _, named := range []string{id.String(), gateway.String(), other.String(), DeviceID(id, nil).String(), "", "phone"} {
		if got := DeviceRef(named).Or(other); got != other {
			t.Errorf("another member's entry that names %q is for %s", named, got)
		}
	}
}

func FuzzGatewayOf(f *testing.F) {
	f.Add(string(DeviceID(PeerID(make([]byte, 32)), nil)))
	f.Add(deviceIDPrefix)
	f.Fuzz(func(t *testing.T, id string) {
		if gateway, ok := GatewayOf(peer.ID(id)); ok != HasPublicKey(gateway) || ok && peer.ID(id).Validate() != nil {
			t.Errorf("%x gives %x, %v", id, string(gateway), ok)
		}
	})
}
