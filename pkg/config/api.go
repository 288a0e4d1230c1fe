package config

import (
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/pkg/api"
)

const (
	categoryAPI       = "HTTP API"
	defaultSocketMode = 0o660
	shortestSecret    = 16
)

// API says where the HTTP API is served besides the control socket.
type API struct {
	Endpoints []api.Endpoint
	Debug     bool
}

// APIFlags are the flags of a command that serves the API on request, at
// address by default.
func APIFlags(address string) []cli.Flag {
	return append(apiFlags(&cli.StringFlag{Name: "api-listen", Value: address}), &cli.BoolFlag{
		Name: "api", Category: categoryAPI, EnvVars: []string{"API"},
		Usage: "serve the HTTP API, the dashboard and metrics on --api-listen",
	}, &cli.StringFlag{
		Name: "health-listen", Category: categoryAPI, EnvVars: []string{"EDGEVPNHEALTHLISTEN"},
		Usage: "serve /healthz and /readyz alone on `ADDRESS`, such as :8081",
	})
}

// APICommandFlags are the flags of the command that always serves it.
func APICommandFlags(address string) []cli.Flag {
	return apiFlags(&cli.StringFlag{Name: "listen", Aliases: []string{"api-listen"}, Value: address})
}

func apiFlags(listen *cli.StringFlag) []cli.Flag {
	listen.Category, listen.EnvVars = categoryAPI, []string{"APILISTEN"}
	listen.Usage = "the API's `ADDRESS`: HOST:PORT or unix://PATH"
	return []cli.Flag{
		listen,
		&cli.StringFlag{
			Name: "api-token", Category: categoryAPI, EnvVars: []string{"EDGEVPNAPITOKEN"},
			Usage: "the bearer `SECRET` that clients of that address must send; needed beyond loopback",
		},
		&cli.BoolFlag{Name: "debug", Category: categoryAPI, Usage: "also serve Go's profiles under /debug/pprof"},
	}
}

// ReadAPI reads APIFlags.
func ReadAPI(c *cli.Context) (a API, err error) {
	if a.Debug = c.Bool("debug"); c.Bool("api") {
		a, err = ReadAPICommand(c)
	}
	if address := strings.TrimSpace(c.String("health-listen")); address != "" {
		a.Endpoints = append(a.Endpoints, api.Endpoint{Address: address, SocketMode: defaultSocketMode, ProbesOnly: true})
	}
	return a, err
}

// ReadAPICommand reads APICommandFlags.
func ReadAPICommand(c *cli.Context) (API, error) {
	bearer, err := readSecret(c, "api-token")
	if err != nil {
		return API{}, err
	}
	e := api.Endpoint{Address: strings.TrimSpace(c.String("api-listen")), Bearer: bearer, SocketMode: defaultSocketMode}
	if text := strings.TrimSpace(os.Getenv("APILISTENUNIXMODE")); text != "" {
		mode, err := strconv.ParseUint(text, 8, 9)
		if err != nil {
			return API{}, fmt.Errorf("APILISTENUNIXMODE %q is not valid: give an octal mode such as 0660", text)
		}
		e.SocketMode = fs.FileMode(mode)
	}
	return API{Endpoints: []api.Endpoint{e}, Debug: c.Bool("debug")}, nil
}

// readSecret reads a flag that is empty or holds a secret which strangers may try to guess.
func readSecret(c *cli.Context, flag string) (string, error) {
	secret := strings.TrimSpace(c.String(flag))
	if secret != "" && len(secret) < shortestSecret {
		return "", fmt.Errorf("--%s is easy to guess: give at least %d characters, such as those of `openssl rand -hex 16`", flag, shortestSecret)
	}
	return secret, nil
}
