package config

import (
	"reflect"

	"github.com/urfave/cli/v2"
)

// under puts flags under a heading of the help.
func under(heading string, flags ...cli.Flag) []cli.Flag {
	for _, flag := range flags {
		reflect.ValueOf(flag).Elem().FieldByName("Category").SetString(heading) // each type of flag has the field, and none a setter
	}
	return flags
}

func offFlag(name, variable, usage string) cli.Flag {
	return &cli.BoolFlag{Name: name, EnvVars: []string{variable}, Usage: usage}
}

func onFlag(name, variable, usage string) cli.Flag {
	return &cli.BoolFlag{Name: name, EnvVars: []string{variable}, Usage: usage, Value: true}
}

func listFlag(name, variable, usage string) cli.Flag {
	return &cli.StringSliceFlag{Name: name, EnvVars: []string{variable}, Usage: usage}
}

func textFlag(name, variable, usage string) cli.Flag {
	return &cli.StringFlag{Name: name, EnvVars: []string{variable}, Usage: usage}
}

// presetFlag is a textFlag that has a value when it is left out.
func presetFlag(name, variable, value, usage string) cli.Flag {
	return &cli.StringFlag{Name: name, EnvVars: []string{variable}, Usage: usage, Value: value}
}

// optionalFlag is a textFlag whose help says what happens without it.
func optionalFlag(name, variable, without, usage string) cli.Flag {
	return &cli.StringFlag{Name: name, EnvVars: []string{variable}, Usage: usage, DefaultText: without}
}
