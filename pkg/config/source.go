package config

import (
	"flag"
	"fmt"
	"os"
	"reflect"
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/internal/text"
)

// Source is where a daemon's settings come from, at its start and at each reload:
// the command line, then --env-file, then the environment, then the defaults.
type Source struct {
	parsed *cli.Context
	flags  func() []cli.Flag
	// fromFile holds every variable that the file has ever set. systemd puts those
	// into the environment too, where one that the file has dropped would linger.
	fromFile map[string]bool
}

// NewSource takes the parsed command line, and what makes that command's flags anew.
func NewSource(parsed *cli.Context, flags func() []cli.Flag) *Source {
	return &Source{parsed: parsed, flags: flags, fromFile: map[string]bool{}}
}

// Read returns the flags' values with the file as it is now, and those of the
// file's variables that belong to no flag, such as HTTPS_PROXY.
func (s *Source) Read() (_ *cli.Context, others map[string]string, err error) {
	c := s.parsed
	path := c.String("env-file")
	if path == "" {
		return c, nil, nil
	}
	file, err := ReadEnvFile(path, c.App.Flags, false)
	if err != nil {
		return nil, nil, err
	}
	for name := range file.Values {
		s.fromFile[name] = true
	}
	bare := *c
	bare.Command = nil // so that it lists no flag that only a variable sets
	typed := bare.LocalFlagNames()

	// A context looks in its own set first, and then in its parent's.
	set := flag.NewFlagSet(path, flag.ContinueOnError)
	for _, f := range s.flags() {
		if slices.Contains(typed, f.Names()[0]) || !slices.ContainsFunc(variables(f), func(name string) bool { return s.fromFile[name] }) {
			continue
		}
		if err := s.define(set, f, file); err != nil {
			return nil, nil, err
		}
	}
	for _, f := range c.App.Flags {
		for _, name := range variables(f) {
			delete(file.Values, name)
		}
	}
	fresh := cli.NewContext(c.App, set, c)
	fresh.Command = c.Command
	return fresh, file.Values, nil
}

// define adds f to set, with the value that its variables have now.
func (s *Source) define(set *flag.FlagSet, f cli.Flag, file EnvFile) error {
	name, value := s.lookUp(variables(f), file)
	reflect.ValueOf(f).Elem().FieldByName("EnvVars").SetZero() // or Apply would read the environment
	if err := f.Apply(set); err != nil || name == "" {
		return err
	}
	if value == "" { // as the parser takes an empty variable
		switch f.(type) {
		case *cli.BoolFlag:
			value = "false"
		case *cli.IntFlag, *cli.DurationFlag:
			return nil
		}
	}
	if set.Set(f.Names()[0], value) != nil {
		return fmt.Errorf("%s=%.40q is not valid for --%s: see `edgevpn --help`%s", name, value, f.Names()[0], text.Hint(value))
	}
	return nil
}

// lookUp returns the one of a flag's variables that counts, or "".
func (s *Source) lookUp(names []string, file EnvFile) (name, value string) {
	for _, name := range names {
		if value, found := file.Values[name]; found {
			return name, value
		}
	}
	for _, name := range names {
		if value, found := os.LookupEnv(name); found && !s.fromFile[name] {
			return name, value
		}
	}
	return "", ""
}
