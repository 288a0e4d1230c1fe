package cli

import (
	"testing"
	"time"
)

func TestParseSince(t *testing.T) {
	zone := time.FixedZone("", 2*3600)
	now := time.Date(2026, 3, 10, 12, 0, 0, 0, zone)
	for text, want := range map[string]string{
		"now": "10 12:00:00", " 36H ": "09 00:00:00", "2d ago": "08 12:00:00", "2026-03-01": "01 00:00:00",
		"2026-03-01  14:00": "01 14:00:00", "2026-03-01 14:00:05": "01 14:00:05", "2026-03-01t14:00:05.5z": "01 16:00:05", "2026-03-01 14:00+01:00": "01 15:00:00",
		"": "", "2": "", "-2h": "", "01/03/2026": "", "2026-03-10 12:05": "", "2026-02-30": "",
	} {
		if at, err := parseSince(text, now); (err != nil) != (want == "") || err == nil && at.In(zone).Format(time.DateTime) != "2026-03-"+want {
			t.Errorf("%q gives %v, %v", text, at, err)
		}
	}
}
