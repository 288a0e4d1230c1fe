package roster

import (
	"crypto/sha256"
	"encoding/binary"
)

// receiptMark begins the Confirm that records a version of the policy; its ID and serial
// follow. Every release keeps that, though it drops the version once another is applied.
var receiptMark = ID(sha256.Sum256([]byte("edgevpn policy receipt v1")))

// Receipt records for good that this admin has applied a policy.
func (a Admin) Receipt(policy *Statement) (*Statement, error) {
	var serial ID
	binary.BigEndian.PutUint64(serial[:], policy.Policy.Serial)
	return a.sign(Body{Confirm: []ID{receiptMark, policy.id, serial}})
}

// Receipted returns the policy that s records, if it is a receipt.
func (s *Statement) Receipted() (policy ID, serial uint64, is bool) {
	if len(s.Confirm) != 3 || s.Confirm[0] != receiptMark {
		return policy, 0, false
	}
	return s.Confirm[1], binary.BigEndian.Uint64(s.Confirm[2][:]), true
}

// Void reports whether an admin's statement was overruled, and not merely superseded.
func (r *Roster) Void(s *Statement) bool { return !r.counts(s) }

// BindsRecovery reports whether s gives the network its recovery key.
func (s *Statement) BindsRecovery() bool { return s.binds() != "" }

// Seen returns when the node first saw a statement, in Unix milliseconds, or zero if that is not recorded.
func (j *Journal) Seen(s *Statement) int64 { return j.Sightings[journalKey(s)].Seen }
