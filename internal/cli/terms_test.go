package cli

import (
	"testing"
	"time"
)

func TestUntilIsReadAsPeopleSayIt(t *testing.T) {
	zone := time.FixedZone("", 3600)
	wednesday := time.Date(2027, 3, 3, 10, 0, 0, 0, zone)
	for text, want := range map[string]string{
		"12h": "03-03 22:00", " 2D ": "03-05 10:00", "Friday": "03-06 00:00", "wed": "03-04 00:00", "tuesday": "03-10 00:00",
		"2027-03-03": "03-04 00:00", "2027-03-05  17:00": "03-05 17:00", "2027-03-05t16:00z": "03-05 17:00",
		"2027-03-02": "", "3/5/2027": "", "0": "", "-1h": "", "": "",
	} {
		until, err := parseUntil(text, wednesday)
		if got := time.UnixMilli(until).In(zone).Format("01-02 15:04"); (err != nil) != (want == "") || err == nil && got != want {
			t.Errorf("%q is read as %s, %v", text, got, err)
		}
	}
	if until, err := parseUntil("Never", wednesday); until != 0 || err != nil {
		t.Errorf("never is %d, %v", until, err)
	}
}
