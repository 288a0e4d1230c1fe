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
// the command line, then what is Kept, then --env-file, then the environment, then the defaults.
type Source struct {
	parsed *cli.Context
	flags  func() []cli.Flag
	// fromFile holds every variable that the file has ever set. An earlier release's unit puts those
	// into the environment too, where one that the file has dropped would linger.
	fromFile map[string]bool
}

// NewSource takes the parsed command line, and what makes that command's flags anew.
func NewSource(parsed *cli.Context, flags func() []cli.Flag) *Source {
	return &Source{parsed: parsed, flags: flags, fromFile: map[string]bool{}}
}

// Reading is the flags' values at one moment.
type Reading struct {
	*cli.Context
	// Kept is as it was given, but for the values that the file has replaced since.
	Kept Kept
	// Others are those of the file's variables that belong to no flag, such as HTTPS_PROXY.
	Others map[string]string

	source *Source
	file   EnvFile
}

// Read returns the flags' values with the file as it is now.
func (s *Source) Read(kept Kept) (_ Reading, err error) {
	c := s.parsed
	var file EnvFile
	path := c.String("env-file")
	if path != "" {
		if file, err = ReadEnvFile(path, c.App.Flags, false); err != nil {
			return Reading{}, err
		}
	}
	for name := range file.Values {
		s.fromFile[name] = true
	}
	typed, merged := Typed(c), kept.Over(file)
	overridden := func(name string) bool {
		_, given := merged.Values[name]
		return given || s.fromFile[name]
	}

	// A context looks in its own set first, and then in its parent's.
	set := flag.NewFlagSet(path, flag.ContinueOnError)
	for _, f := range s.flags() {
		if slices.Contains(typed, f.Names()[0]) || !slices.ContainsFunc(variables(f), overridden) {
			continue
		}
		if err := s.define(set, f, merged); err != nil {
			return Reading{}, err
		}
	}
	for _, f := range c.App.Flags {
		for _, name := range variables(f) {
			delete(merged.Values, name)
		}
	}
	fresh := cli.NewContext(c.App, set, c)
	fresh.Command = c.Command
	return Reading{Context: fresh, Kept: kept.unlessChangedIn(file), Others: merged.Values, source: s, file: file}, nil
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
