package policy

import (
	"strings"
	"testing"
	"time"

	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/config/token"
	"github.com/mudler/edgevpn/pkg/protocol"
)

func TestBuiltinRows(t *testing.T) {
	rows, err := Registry{}.With(Builtin(protocol.NetworkID{}))
	if err != nil {
		t.Fatal(err)
	}
	for bucket, want := range map[string]string{
		"machines": "in value", "services": "in value", "files": "in value", "names": "in value",
		"users": "key", "egress": "key", "nodes": "key", "dns": "",
	} {
		row, owner := rows[bucket], ""
		if row.OwnerOf != nil {
			owner = row.OwnerOf("key", `{"PeerID":"in value"}`)
		}
		if !row.Owned || !row.Reaped() || row.MaxEntries == 0 || owner != want {
			t.Errorf("%s has the row %+v, and the owner %q", bucket, row, owner)
		}
	}
	if row := rows["healthcheck"]; !row.Owned || !row.Ephemeral() || row.ExpiresAt(entry.Entry{UpdatedAt: 20}) != 500 {
		t.Errorf("healthcheck has the row %+v", row)
	}
	if row := rows["unregistered"]; row.Owned || !row.Forgetful() {
		t.Errorf("an unregistered bucket has the row %+v", row)
	}
	if _, err := rows.With(Registry{"machines": {}}); err == nil {
		t.Error("an application can open a built-in bucket")
	}
}

func TestAnAddressHasOneSpelling(t *testing.T) {
	network := protocol.NetworkID{1}
	validate := Builtin(network)["machines"].Validate
	for key, valid := range map[string]bool{
		"10.1.0.1": true, "fd00::1": true,
		"010.1.0.1": false, "::ffff:10.1.0.1": false, "FD00::1": false, "fd00::1%eth0": false, "10.1.0.1/24": false,
		"0.0.0.0": false, "127.0.0.1": false, "224.0.0.1": false, protocol.DerivedPrefix(network).Addr().Next().String(): false,
	} {
		if err := validate(key, entry.Data(`{"Address":"`+key+`"}`)); (err == nil) != valid {
			t.Errorf("%s: %v", key, err)
		}
	}
}

func TestDeclared(t *testing.T) {
	rows, err := Declared(map[string]token.Bucket{
		"locks": {}, "deeds": {Expiry: " None "}, "offers": {Owner: "KEY", TTL: time.Minute}, "seats": {Reclaimable: new(false)},
	})
	if err != nil || !rows["locks"].Reaped() || rows["deeds"].Expiry != NoExpiry || !rows["offers"].Ephemeral() ||
		rows["offers"].OwnerOf == nil || rows["seats"].Reaped() {
		t.Errorf("the rows are %+v, %v", rows, err)
	}
	for want, bad := range map[string]token.Bucket{
		"give first, key or value":        {Owner: "me"},
		"give liveness, absolute or none": {Expiry: "soon"},
		"needs a ttl":                     {Expiry: "absolute"},
		"a ttl needs absolute expiry":     {Expiry: "none", TTL: time.Minute},
	} {
		if _, err := Declared(map[string]token.Bucket{"mine": bad}); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "mine") {
			t.Errorf("%+v: %v", bad, err)
		}
	}
}
