package config

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"
	"unicode"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/api/types"
)

const (
	// Operator is the one setting that is no flag of the daemon's.
	Operator = "operator"
	// maxValueSize is far above the longest list that any setting takes.
	maxValueSize = 64 << 10
)

// changeable lists the flags that edgevpn.Daemon.Reconfigure follows.
func changeable() []string {
	return []string{
		"exit-node", "accept-routes", "accept-routes-from", "advertise-exit", "advertise-routes", "masquerade", "egress", "egress-allow",
		"dns", "dns-allow", "dns-client", "dns-forwarder", "dns-forward-server", "dns-cache-size", "dns-split", "zone-listen", "zone-serve",
		"userspace-proxy", "userspace-proxy-password", "userspace-forward", "log-level",
	}
}

// IsChangeable reports whether the setting with that name can change while the daemon runs.
func IsChangeable(name string) bool { return name == Operator || slices.Contains(changeable(), name) }

// isRootOnly is true of what would let an operator name another, or have root connect to this host's own ports.
func isRootOnly(name string) bool {
	return name == Operator || name == "egress-allow" || name == "dns-forward-server" || name == "userspace-forward"
}

func isSecret(flag cli.Flag) bool {
	documented, ok := flag.(cli.DocGenerationFlag)
	return !ok || strings.Contains(documented.GetUsage(), "`SECRET`") || flag.Names()[0] == "peergate-auth"
}

func field(flag cli.Flag, name string) reflect.Value {
	return reflect.ValueOf(flag).Elem().FieldByName(name)
}

// ownFlags leaves out the flags that say which node is meant, and those of 0.35.
func ownFlags(flags []cli.Flag) []cli.Flag {
	selectors := slices.Concat(TokenFlags(), StateFlags())
	return slices.DeleteFunc(flags, func(f cli.Flag) bool { return field(f, "Hidden").Bool() || named(selectors, f.Names()[0]) != nil })
}

func named(flags []cli.Flag, name string) cli.Flag {
	if i := slices.IndexFunc(flags, func(f cli.Flag) bool { return f.Names()[0] == name }); i >= 0 {
		return flags[i]
	}
	return nil
}

// SetFlags are the settings as `edgevpn set` takes them: from no variable, since the caller's environment
// is not the daemon's. Those that need a restart are there, hidden, so that the daemon can say so.
func SetFlags() []cli.Flag {
	flags := ownFlags(VPNFlags())
	for _, flag := range flags {
		field(flag, "EnvVars").SetZero()
		field(flag, "Hidden").SetBool(!IsChangeable(flag.Names()[0]))
	}
	return flags
}

// Typed returns the names of the flags on the command line, and none that only a variable sets.
func Typed(c *cli.Context) []string {
	bare := *c
	bare.Command = nil
	return bare.LocalFlagNames()
}

// FlagText returns a flag's value as its variable would give it.
func FlagText(c *cli.Context, flag cli.Flag) string {
	name := flag.Names()[0]
	if _, isList := flag.(*cli.StringSliceFlag); isList {
		return strings.Join(c.StringSlice(name), ",")
	}
	return fmt.Sprint(c.Value(name))
}

// Change returns what is to be kept after a change. Reading that shows whether its values are valid.
func (r Reading) Change(change types.SettingsChange) (Kept, error) {
	flags, dropped := r.source.flags(), map[string]bool{}
	for _, name := range slices.Concat(change.Reset, slices.Sorted(maps.Keys(change.Set))) {
		value, set := change.Set[name]
		if set && slices.Contains(change.Reset, name) {
			return Kept{}, fmt.Errorf("--%.32s is both set and reset: give one of the two", name)
		} else if err := r.checkChange(flags, name, value, set); err != nil {
			return Kept{}, err
		} else if name != Operator {
			dropped[Variable(named(flags, name))] = true
		}
	}
	kept := r.Kept.Without(func(variable string) bool { return dropped[variable] })
	if slices.Contains(change.Reset, Operator) {
		kept.Operator = ""
	}
	for name, value := range change.Set {
		if value = strings.TrimSpace(value); name == Operator {
			kept.Operator = value
			continue
		}
		variable, v := Variable(named(flags, name)), KeptValue{Value: value}
		if inFile, given := r.file.Values[variable]; given {
			v.InFile = &inFile
		}
		kept.Values[variable] = v
	}
	return kept, nil
}

func (r Reading) checkChange(flags []cli.Flag, name, value string, set bool) error {
	switch {
	case len(value) > maxValueSize || strings.ContainsFunc(strings.TrimSpace(value), unicode.IsControl):
		return fmt.Errorf("the value of --%.32s is not valid: give one line of at most 64 KiB", name)
	case name == Operator:
	case named(flags, name) == nil:
		return fmt.Errorf("this daemon has no setting %.32q: `edgevpn set` lists those that it has", name)
	case !IsChangeable(name):
		return fmt.Errorf("--%s cannot change while the daemon runs: give it to `edgevpn up` as root, which restarts the service", name)
	case set && slices.Contains(Typed(r.source.parsed), name):
		return fmt.Errorf("--%s is on the daemon's command line, which beats `edgevpn set`: start the daemon without it", name)
	case set && strings.HasPrefix(name, "userspace-") && !r.Bool("userspace"):
		return fmt.Errorf("--%s is for a node without an interface: start the daemon with --userspace", name)
	}
	return nil
}

// CheckEffect refuses the change that has led to r if another setting undoes it.
func (r Reading) CheckEffect(change types.SettingsChange) error {
	if _, set := change.Set["accept-routes"]; set && !r.Bool("accept-routes") && len(words(r.Context, "accept-routes-from")) > 0 {
		return errors.New("--accept-routes-from would keep the routes in use: add --accept-routes-from ''")
	}
	return nil
}

// Settings lists the settings that can change, as r has them, and then the others that
// are not at their defaults, as they were when the node started.
func (r Reading) Settings(started Reading) (list []types.Setting) {
	flags := ownFlags(r.source.flags())
	for _, name := range changeable() {
		if flag := named(flags, name); flag != nil && (r.Bool("userspace") || !strings.HasPrefix(name, "userspace-")) {
			list = append(list, r.describe(flag))
		}
	}
	operator := types.Setting{Name: Operator, Value: r.Kept.Operator, Source: types.SourceSet, RootOnly: true}
	if operator.Value == "" {
		operator.Source = types.SourceDefault
	}
	list = append(list, operator)
	for _, flag := range flags {
		if s := started.describe(flag); s.NeedsRestart && s.Source != types.SourceDefault {
			list = append(list, s)
		}
	}
	return list
}

func (r Reading) describe(flag cli.Flag) types.Setting {
	name := flag.Names()[0]
	s := types.Setting{Name: name, Value: FlagText(r.Context, flag), Source: r.sourceOf(flag), NeedsRestart: !IsChangeable(name), RootOnly: isRootOnly(name)}
	if s.Value == "" {
		s.Default = field(flag, "DefaultText").String()
	} else if isSecret(flag) {
		s.Value = types.HiddenValue
	}
	if s.Source != types.SourceDefault {
		s.Note = r.whyIdle(name)
	}
	return s
}

func (r Reading) sourceOf(flag cli.Flag) types.SettingSource {
	if slices.Contains(Typed(r.source.parsed), flag.Names()[0]) {
		return types.SourceFlag
	}
	name, _ := r.source.lookUp(variables(flag), r.Kept.Over(r.file))
	if _, kept := r.Kept.Values[name]; kept {
		return types.SourceSet
	} else if _, inFile := r.file.Values[name]; inFile {
		return types.SourceFile
	} else if _, inEnvironment := os.LookupEnv(name); inEnvironment {
		return types.SourceEnvironment
	}
	return types.SourceDefault
}

// whyIdle says which other setting keeps that one from having an effect, if any does.
func (r Reading) whyIdle(name string) string {
	switch resolver, _ := ReadDNS(r.Context); {
	case strings.HasPrefix(name, "dns-") && resolver.Off:
		return "no effect on this host while --dns is off"
	case (name == "dns-forward-server" || name == "dns-cache-size") && resolver.NoForward:
		return "no effect on this host while --dns-forwarder is false"
	case name == "zone-serve" && len(words(r.Context, "zone-listen")) == 0:
		return "no effect without --zone-listen"
	case name == "accept-routes" && !r.Bool(name) && len(words(r.Context, "accept-routes-from")) > 0:
		return "no effect beside --accept-routes-from"
	}
	return ""
}
