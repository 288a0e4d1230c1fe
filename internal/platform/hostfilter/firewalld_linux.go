package hostfilter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/godbus/dbus/v5"
)

const (
	firewalldService = "org.fedoraproject.FirewallD1"
	firewalldObject  = "/org/fedoraproject/FirewallD1"
	anyZone          = "ANY"
)

// Firewalld is the running firewalld, as of the moment at which it was asked.
//
// From version 2.2 it owns its table. A new zone or policy would take a reload, which
// drops what Podman and the administrator have set at run time. Without one, it can only
// be made to forward within a zone, and then only to the interfaces that are bound to that.
type Firewalld struct {
	bus *dbus.Conn

	defaultZone     string
	zones, policies map[string]map[string][]string
	// zone is the one that judges what comes by the tunnel.
	zone              string
	trusted, forwards bool
}

// AskFirewalld reads its zones. The connection ends with ctx.
func AskFirewalld(ctx context.Context, tunnel string, overlay []netip.Prefix) (*Firewalld, error) {
	bus, err := dbus.ConnectSystemBus(dbus.WithContext(ctx))
	if err != nil {
		return nil, err
	}
	f := &Firewalld{bus: bus}
	if err := errors.Join(f.call("getDefaultZone").Store(&f.defaultZone),
		f.call("zone.getActiveZones").Store(&f.zones), f.call("policy.getActivePolicies").Store(&f.policies)); err != nil {
		return nil, err
	}
	maps.DeleteFunc(f.policies, func(name string, _ map[string][]string) bool { return f.decidesNothing(name) })
	f.zone = cmp.Or(f.zoneOfSource(overlay), f.zoneOf(tunnel), f.defaultZone)
	var settings map[string]dbus.Variant
	if err := f.call("zone.getZoneSettings2", f.zone).Store(&settings); err != nil {
		return nil, err
	}
	f.trusted = settings["target"].Value() == "ACCEPT"
	f.forwards, _ = settings["forward"].Value().(bool)
	return f, nil
}

func (f *Firewalld) call(method string, args ...any) *dbus.Call {
	return f.callOn(firewalldObject, method, args...)
}

// callOn must not start a firewalld that has been stopped.
func (f *Firewalld) callOn(object dbus.ObjectPath, method string, args ...any) *dbus.Call {
	return f.bus.Object(firewalldService, object).CallWithContext(f.bus.Context(), firewalldService+"."+method, dbus.FlagNoAutoStart, args...)
}

// decidesNothing reports whether a policy leaves every packet to the zones, as one that only masquerades or clamps does.
func (f *Firewalld) decidesNothing(policy string) bool {
	var settings map[string]dbus.Variant
	if f.call("policy.getPolicySettings", policy).Store(&settings) != nil || settings["target"].Value() != "CONTINUE" {
		return false
	}
	rules, _ := settings["rich_rules"].Value().([]string)
	return !slices.ContainsFunc(rules, func(rule string) bool { return strings.Contains(rule, " accept") }) &&
		!slices.ContainsFunc([]string{"services", "ports", "source_ports", "protocols"}, func(key string) bool { _, set := settings[key]; return set })
}

func (f *Firewalld) zoneOf(name string) string {
	for zone, bound := range f.zones {
		if slices.Contains(bound["interfaces"], name) {
			return zone
		}
	}
	return ""
}

func (f *Firewalld) zoneOfSource(overlay []netip.Prefix) string {
	for zone, bound := range f.zones {
		for _, source := range bound["sources"] {
			if p, err := netip.ParsePrefix(source); err == nil && slices.ContainsFunc(overlay, p.Overlaps) {
				return zone
			}
		}
	}
	return ""
}

// InDefaultZone reports whether the default zone judges what comes by an interface.
func (f *Firewalld) InDefaultZone(name string) bool {
	return cmp.Or(f.zoneOf(name), f.defaultZone) == f.defaultZone
}

// Passage says whether the tunnel's packets can leave by an interface, and whether that rests on Bind and Forward.
func (f *Firewalld) Passage(name string) (byBinding bool, err error) {
	zone := cmp.Or(f.zoneOf(name), f.defaultZone)
	for _, policy := range f.policies { // the administrator's word
		holds := func(side, zone string) bool {
			return slices.Contains(policy[side], zone) || slices.Contains(policy[side], anyZone)
		}
		if holds("ingress_zones", f.zone) && holds("egress_zones", zone) {
			return false, nil
		}
	}
	switch {
	case f.trusted:
		return false, nil
	case zone != f.zone || !f.forwards && zone != f.defaultZone:
		return false, fmt.Errorf("firewalld forwards nothing from its zone %s to %s, which is in the zone %s", f.zone, name, zone)
	default:
		return zone == f.defaultZone, nil
	}
}

// Bound reports whether an interface has been put in a zone.
func (f *Firewalld) Bound(name string) bool { return f.zoneOf(name) != "" }

// Bind puts an interface in the default zone, which has judged it all along, until firewalld next reloads.
func (f *Firewalld) Bind(name string) error {
	return f.call("zone.addInterface", f.defaultZone, name).Err
}

// Unbind undoes Bind, unless the interface has been moved since.
func (f *Firewalld) Unbind(name string) error {
	if f.zoneOf(name) != f.defaultZone {
		return nil
	}
	return f.call("zone.removeInterface", f.defaultZone, name).Err
}

// DefaultZone returns the name of that zone.
func (f *Firewalld) DefaultZone() string { return f.defaultZone }

// Forwards reports whether the tunnel's zone forwards between its interfaces.
func (f *Firewalld) Forwards() bool { return f.forwards }

// Forward has the default zone do so, until firewalld next reloads.
func (f *Firewalld) Forward() error { return f.setForwarding(f.defaultZone, true) }

// RestoreForwarding undoes Forward, unless the administrator has since made that permanent, or removed the zone.
func (f *Firewalld) RestoreForwarding(zone string) error {
	var (
		path      dbus.ObjectPath
		permanent map[string]dbus.Variant
	)
	err := f.callOn(firewalldObject+"/config", "config.getZoneByName", zone).Store(&path)
	if err == nil {
		err = f.callOn(path, "config.zone.getSettings2").Store(&permanent)
	} else if strings.Contains(err.Error(), "INVALID_ZONE") {
		return nil
	}
	if forwards, _ := permanent["forward"].Value().(bool); err != nil || forwards {
		return err
	}
	return f.setForwarding(zone, false)
}

func (f *Firewalld) setForwarding(zone string, on bool) error {
	return f.call("zone.setZoneSettings2", zone, map[string]dbus.Variant{"forward": dbus.MakeVariant(on)}).Err
}
