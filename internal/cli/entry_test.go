package cli

import (
	"strings"
	"testing"

	"github.com/urfave/cli/v2"
)

func TestEntryOperands(t *testing.T) {
	for line, want := range map[string]string{
		"web :80":                            "web :80",
		"--name web --address :80":           "web :80",
		"--name web :80":                     "web :80",
		"--address :80 web":                  "web :80",
		"--name web --address :80 other :81": "web :80",
		"web":                                "too few arguments",
		"--name web":                         "too few arguments",
		"web :80 more":                       "too many arguments",
		"a/b :80":                            `"a/b" is not a valid name`,
	} {
		var got string
		app := &cli.App{Flags: forwardFlags(""), Action: func(c *cli.Context) error {
			name, address, err := entryOperands(c, "address")
			got = name + " " + address
			return err
		}}
		if err := app.Run(strings.Fields("sa " + line)); err != nil {
			got = err.Error()
		}
		if !strings.HasPrefix(got, want) {
			t.Errorf("%s gives %q, want %q", line, got, want)
		}
	}
}

func TestProgressLine(t *testing.T) {
	for _, c := range []struct {
		have, total int64
		rate        float64
		columns     int
		want        string
	}{
		{1e9, 4e9, 50e6, 64, "[==      ]  25%  1.0 GB of 4.0 GB  50.0 MB/s  1m0s left"},
		{0, 0, 0, 60, "[====] 100%  0 B of 0 B"},
		{999, 1000, 0, 40, " 99%  999 B of 1.0 kB"},
		{1e9, 4e9, 50e6, 13, " 25%  1.0 GB"},
	} {
		if got := progressLine(c.have, c.total, c.rate, c.columns); got != c.want {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}
