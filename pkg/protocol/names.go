package protocol

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

// Domain is the suffix under which members' names resolve.
const Domain = "edgevpn.internal"

// ConfirmedDomain holds only the names that an admin has confirmed, so that a host can search it for short names.
const ConfirmedDomain = "confirmed." + Domain

// Limits on the names and dns buckets. The first two are DNS's own.
const (
	MaxLabelLength  = 63
	MaxNameLength   = 253
	MaxDNSValueSize = 4096
)

// DNSRecords is a value of the dns bucket: zone-file data by record type,
// whose JSON form is {"1":"2.2.2.2","28":"fd00::2"}.
type DNSRecords map[uint16]string

// CheckHostLabel reports why key cannot be a key of the names bucket.
func CheckHostLabel(key string) error {
	switch {
	case key == "" || len(key) > MaxLabelLength:
		return fmt.Errorf("each part of a name needs 1 to %d characters", MaxLabelLength)
	case strings.Trim(key, "abcdefghijklmnopqrstuvwxyz0123456789-_") != "":
		return errors.New("a name may hold only a-z, 0-9, '-' and '_'")
	case key[0] == '-' || key[len(key)-1] == '-':
		return errors.New("no part of a name may start or end with '-'")
	}
	return nil
}

// CheckDNSKey reports why key cannot be a key of the dns bucket.
//
// A key is a whole name in lower case without the final dot, or "*." and such
// a name. Every name has one spelling, so owning the key is owning the name.
func CheckDNSKey(key string) error {
	if len(key) > MaxNameLength {
		return fmt.Errorf("a name may have at most %d characters", MaxNameLength)
	}
	name, wildcard := strings.CutPrefix(key, "*.")
	if key == "*" || wildcard && (name == Domain || !strings.Contains(name, ".")) {
		return errors.New("a catch-all would capture other members' names; use a wildcard such as *.apps." + Domain)
	}
	for label := range strings.SplitSeq(name, ".") {
		if err := CheckHostLabel(label); err != nil {
			return err
		}
	}
	switch {
	case name == Domain || !strings.Contains(name, "."):
		return errors.New("a whole domain cannot be published; use a name such as web." + Domain)
	case strings.HasSuffix("."+name, ".in-addr.arpa"), strings.HasSuffix("."+name, ".ip6.arpa"):
		return errors.New("reverse names follow from members' addresses and cannot be published")
	}
	return nil
}

// CheckDNSValue reports why text cannot be a value of the dns bucket. It
// checks the shape alone: resolvers skip data that they cannot parse, so a
// record type that one release adds does not split the ledger.
func CheckDNSValue(text string) error {
	if len(text) > MaxDNSValueSize {
		return fmt.Errorf("the records of one name may take at most %d bytes", MaxDNSValueSize)
	}
	var records DNSRecords
	if json.Unmarshal([]byte(text), &records) != nil || len(records) == 0 {
		return errors.New(`the value must map record type numbers to data, as in {"1":"10.1.0.5"}`)
	}
	return nil
}
