package trust

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/trust/policy"
)

func TestOnlyAGrantedGatewayHoldsEntriesForDevices(t *testing.T) {
	o := newOffice(t)
	hub, other := o.join("hub"), o.join("other")
	phone, stray := protocol.DeviceID(hub, []byte("phone")), protocol.DeviceID(other, []byte("stray"))
	want := func(owner, device peer.ID, label string, permitted bool) {
		t.Helper()
		value := must(blockchain.Marshal(protocol.Name{PeerID: owner.String(), Published: true, Device: protocol.DeviceRef(device.String())}))
		err := o.directory().permit(blockchain.Entry{Bucket: protocol.NamesBucket, Key: label, Owner: owner, Value: value}, true)
		if (err == nil) != permitted {
			t.Errorf("%s's entry %s for %s: %v", o.names[owner], label, device, err)
		}
	}
	want(hub, phone, "phone", false)
	o.apply(fmt.Sprintf("tags: {gates: [%s]}\ngrants: {gateways: {gates: Phones}, names: {mine: %s, theirs: %[1]s}}", hub, phone))
	if o.roster.Needs() != protocol.FormatTeams {
		t.Error("the first release would be sent a policy that it cannot read")
	}
	want(hub, phone, "phone", true)
	want(hub, phone, "mine", true)
	want(hub, phone, "theirs", false)
	want(hub, other, "phone", false)
	want(other, phone, "phone", false)
	want(other, stray, "stray", false)
	if m, ok := o.directory().access.Member(phone); !ok || !slices.Equal(m.Tags, []string{"phones"}) || o.directory().admit(phone) == nil {
		t.Errorf("the device is %v, %v, or may have a link", m, ok)
	}

	o.revoke(phone)
	want(hub, phone, "phone", false)
	tablet := protocol.DeviceID(hub, []byte("tablet"))
	want(hub, tablet, "tablet", true)
	o.revoke(hub)
	if _, ok := o.directory().access.Member(tablet); ok {
		t.Error("a device has outlasted its gateway")
	}
}

func TestADevicesNameCountsOnAnAdminsWord(t *testing.T) {
	o := newOffice(t)
	hub := o.join("hub")
	o.apply("grants: {gateways: any}")
	phone, tv := protocol.DeviceID(o.founder, nil), protocol.DeviceID(hub, nil)
	o.names[phone], o.names[tv] = "phone", "tv"
	o.want(toGrant, "phone", phone)
	o.want(toRemove, "tv", tv)
	_, err := toGrant(o.directory(), "tv")
	if _, inDoubt := errors.AsType[*UnconfirmedError](err); !inDoubt {
		t.Errorf("a name that a plain gateway chose gives %v", err)
	}
	// A gateway does not get a member's rights for a device by giving it that name.
	o.pin(hub, "hub")
	o.names[protocol.DeviceID(hub, []byte("twin"))] = "hub"
	o.want(toGrant, "hub", hub)

	if _, err := policy.Parse("grants: {gateways: {any: [no tag]}}", nil); err == nil {
		t.Error("a bad tag is granted")
	}
}
