package hostfilter

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"strings"

	"github.com/godbus/dbus/v5"
)

// A rich rule with a positive priority stands behind the zone's other rules and before its default refusal.
// It can have no comment, so a priority from this range says whose it is, and no record is needed to find it again.
const firstPriority, priorities = 30000, 2000

// OpenFirewalldPort has firewalld let in a UDP port until it next reloads. Port 0 closes whichever owner has opened.
func OpenFirewalldPort(ctx context.Context, owner string, port uint16) error {
	bus, err := dbus.ConnectSystemBus(dbus.WithContext(ctx))
	if err != nil {
		return err
	}
	defer bus.Close()
	f := &Firewalld{bus: bus}
	own := fmt.Sprintf(`rule priority="%d" port port=`, firstPriority+crc32.ChecksumIEEE([]byte(owner))%priorities)
	const rest = ` protocol="udp" accept`
	if port == 0 {
		return f.removeRules(func(rule string) bool { return strings.HasPrefix(rule, own) && strings.HasSuffix(rule, rest) })
	}
	return f.addRule(fmt.Sprintf(`%s"%d"%s`, own, port, rest))
}

// addRule puts a rule in each zone that judges any traffic, but for the administrator's lists of sources to refuse.
func (f *Firewalld) addRule(rule string) error {
	err := errors.Join(f.call("getDefaultZone").Store(&f.defaultZone), f.call("zone.getActiveZones").Store(&f.zones))
	if err != nil {
		return err
	}
	zones := slices.AppendSeq([]string{f.defaultZone}, maps.Keys(f.zones))
	slices.Sort(zones)
	for _, zone := range slices.Compact(zones) {
		var settings map[string]dbus.Variant
		if failure := f.call("zone.getZoneSettings2", zone).Store(&settings); failure != nil {
			err = errors.Join(err, failure)
			continue
		}
		rules, _ := settings["rules_str"].Value().([]string)
		target, _ := settings["target"].Value().(string)
		listsRefused := zone != f.defaultZone && len(f.zones[zone]["sources"]) > 0 && (target == "DROP" || strings.Contains(target, "REJECT"))
		if target != "ACCEPT" && !listsRefused && !slices.Contains(rules, rule) {
			const noTimeout = int32(0)
			err = errors.Join(err, f.call("zone.addRichRule", zone, rule, noTimeout).Err)
		}
	}
	return err
}

// removeRules looks in every zone, since one may have lost its interfaces.
func (f *Firewalld) removeRules(ours func(rule string) bool) error {
	var zones []string
	err := f.call("zone.getZones").Store(&zones)
	for _, zone := range zones {
		var rules []string
		err = errors.Join(err, f.call("zone.getRichRules", zone).Store(&rules))
		for _, rule := range rules {
			if ours(rule) {
				err = errors.Join(err, f.call("zone.removeRichRule", zone, rule).Err)
			}
		}
	}
	return err
}
