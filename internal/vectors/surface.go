package vectors

import (
	"maps"
	"slices"
	"testing"

	"go.yaml.in/yaml/v3"
)

// Flag is one of 0.35's flags.
type Flag struct {
	Name     string // without dashes
	Variable string // or empty
}

// Command is one of 0.35's commands. The VPN's has no name.
type Command struct {
	Names []string // the name, then any alias
	Flags []Flag   // its own, and the common ones if it takes them
}

// surface is surface.yaml.
type surface struct {
	Common   map[string]string
	Commands []struct {
		Names []string
		Bare  bool // it takes no common flags
		Flags map[string]string
	}
	Routes []string
}

func readSurface(t testing.TB) (s surface) {
	t.Helper()
	if err := yaml.Unmarshal(Read(t, "surface.yaml"), &s); err != nil || s.Commands == nil || s.Routes == nil {
		t.Fatalf("surface.yaml lists no commands or no routes: %v", err)
	}
	return s
}

func flags(variables map[string]string) (list []Flag) {
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		list = append(list, Flag{name, variables[name]})
	}
	return list
}

// Commands returns every command of 0.35, with every flag.
func Commands(t testing.TB) (commands []Command) {
	t.Helper()
	s := readSurface(t)
	for _, c := range s.Commands {
		own := flags(c.Flags)
		if !c.Bare {
			own = append(own, flags(s.Common)...)
		}
		commands = append(commands, Command{c.Names, own})
	}
	return commands
}

// Routes returns every route of 0.35, such as "GET /api/ledger/BUCKET".
func Routes(t testing.TB) []string { t.Helper(); return readSurface(t).Routes }
