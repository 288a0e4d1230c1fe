package config

import (
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn"
	"github.com/mudler/edgevpn/pkg/api"
)

const categoryAPI = "HTTP API"

// APIFlags are the flags of a command that serves the API on request, at
// address by default.
func APIFlags(address string) []cli.Flag {
	return append(apiFlags(&cli.StringFlag{Name: "api-listen", Value: address}), under(categoryAPI,
		offFlag("api", "API", "serve the HTTP API, the dashboard and metrics on --api-listen"),
		textFlag("health-listen", "EDGEVPNHEALTHLISTEN", "serve /healthz and /readyz alone on `ADDRESS`, such as :8081"),
	)...)
}

// APICommandFlags are the flags of the command that always serves it.
func APICommandFlags() []cli.Flag {
	return apiFlags(&cli.StringFlag{Name: "listen", Aliases: []string{"api-listen"}, Value: defaults().API.Listen})
}

func apiFlags(listen *cli.StringFlag) []cli.Flag {
	listen.EnvVars = []string{"APILISTEN"}
	listen.Usage = "the API's `ADDRESS`: HOST:PORT or unix://PATH"
	return under(categoryAPI,
		listen,
		textFlag("api-token", "EDGEVPNAPITOKEN", "the bearer `SECRET` that clients of that address must send; needed beyond loopback"),
		&cli.BoolFlag{Name: "debug", Usage: "also serve Go's profiles under /debug/pprof"},
	)
}

func readAPI(c *cli.Context, s *edgevpn.Config) (err error) {
	s.API, err = parseAPI(c, c.Bool("api"))
	s.API.HealthListen = trimmed(c, "health-listen")
	return err
}

// ReadAPI reads APIFlags, for a command that serves the API of whichever node it works through.
func ReadAPI(c *cli.Context) ([]api.Endpoint, error) {
	var s edgevpn.Config
	if err := readAPI(c, &s); err != nil {
		return nil, err
	}
	return s.API.Endpoints()
}

// ReadAPICommand reads APICommandFlags.
func ReadAPICommand(c *cli.Context) ([]api.Endpoint, error) {
	a, err := parseAPI(c, true)
	if err != nil {
		return nil, err
	}
	return a.Endpoints()
}

func parseAPI(c *cli.Context, enabled bool) (edgevpn.API, error) {
	a := edgevpn.API{Enabled: enabled, Listen: trimmed(c, "api-listen"), Token: trimmed(c, "api-token"), Debug: c.Bool("debug")}
	if text := strings.TrimSpace(os.Getenv("APILISTENUNIXMODE")); enabled && text != "" {
		mode, err := strconv.ParseUint(text, 8, 9)
		if err != nil || mode == 0 {
			return a, fmt.Errorf("APILISTENUNIXMODE %q is not valid: give an octal mode such as 0660", text)
		}
		a.SocketMode = fs.FileMode(mode)
	}
	return a, nil
}
