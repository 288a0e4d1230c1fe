package roster

import (
	"bytes"
	"encoding/json"
	"fmt"
	"testing"

	"github.com/mudler/edgevpn/pkg/protocol"
)

// later signs a statement of a kind that this release does not have.
func (o *office) later(k key, under *Statement, needs int) []byte {
	text := fmt.Sprintf(`{"Needs":%d,"Curfew":{"Hour":22},"Pin":"another shape","Signer":%q,"Time":%d`, needs, k.id, minute(1).UnixMilli())
	if under != nil {
		text += `,"Under":` + string(under.Text())
	}
	signature := must(k.Sign(o.network.signedBytes([]byte(text + "}"))))
	return fmt.Appendf(nil, `%s,"Sig":%s}`, text, must(json.Marshal(signature)))
}

func TestOnlyAnAdminCanAskForALaterRelease(t *testing.T) {
	o := newOffice()
	appointment := o.Appointment(o.admin.id)
	genuine := o.later(o.admin, appointment, protocol.Format+1)
	for name, text := range map[string][]byte{
		"by a member":                 o.later(o.member, nil, protocol.Format+1),
		"under another's appointment": o.later(o.member, appointment, protocol.Format+1),
		"of a known format":           o.later(o.admin, appointment, protocol.Format),
		"altered":                     bytes.Replace(genuine, []byte(":22"), []byte(":23"), 1),
		"with text after it":          append(bytes.Clone(genuine), ' '),
	} {
		if _, err := o.network.Decode(text); err == nil {
			t.Errorf("a statement %s was read", name)
		}
	}

	i, newcomer := o.invite(1), newKey()
	o.learn(must(o.network.Sign(o.member, o.join(i, newcomer), minute(1), Body{Needs: protocol.Format, Witness: true})))
	if !o.has(newcomer) || o.Needs() != 0 {
		t.Errorf("after a witness that asks for a format, the roster needs %d", o.Needs())
	}
	for _, text := range [][]byte{genuine, o.later(o.root, nil, protocol.Format+1)} {
		if r := o.With(must(o.network.Decode(text))); r.Needs() != protocol.Format+1 || !r.Has(IDOf(text)) {
			t.Errorf("the roster needs format %d, and keeps the statement: %t", r.Needs(), r.Has(IDOf(text)))
		}
	}
}

func TestUndoingATheftVoidsWhatCannotBeRead(t *testing.T) {
	o := newOffice()
	o.learn(must(o.network.Decode(o.later(o.admin, o.Appointment(o.admin.id), protocol.Format+1))))
	o.learn(must(o.as(o.root).Undo(must(o.Assess(o.journal, Theft{Admin: o.admin.id, Self: o.member.id}))))...)
	if o.Needs() != 0 {
		t.Errorf("the roster still needs format %d", o.Needs())
	}
}
