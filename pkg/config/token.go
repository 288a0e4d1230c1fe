package config

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/pkg/config/token"
)

// ErrNoToken means that none of the three ways to give a token was used.
var ErrNoToken = errors.New("no token (EDGEVPNCONFIG or EDGEVPNTOKEN not supplied): make one with `edgevpn -g -b`, and give it in EDGEVPNTOKEN, --token, --token-file or --config")

const longestShownPath = 200

// TokenFlags are the ways to give the network's token.
func TokenFlags() []cli.Flag {
	const category = "Network token"
	return []cli.Flag{
		&cli.StringFlag{
			Name: "token", Category: category, EnvVars: []string{"EDGEVPNTOKEN"},
			Usage: "the network's `TOKEN`; other users can read a command line, so prefer the variable or a file",
		},
		&cli.StringFlag{
			Name: "token-file", Category: category, EnvVars: []string{"EDGEVPNTOKENFILE"}, TakesFile: true,
			Usage: "read the token from `FILE`",
		},
		&cli.StringFlag{
			Name: "config", Category: category, EnvVars: []string{"EDGEVPNCONFIG"}, TakesFile: true,
			Usage: "read the token's YAML form from `FILE`",
		},
		&cli.BoolFlag{
			Name: "token-verbatim", Category: category, EnvVars: []string{"EDGEVPNTOKENVERBATIM"},
			Usage: "take curly quotes and invisible characters for part of the token's secrets",
		},
	}
}

type usedToken struct{}

// UseToken has ReadToken return a token that was read before, or from elsewhere.
func UseToken(c *cli.Context, network token.Network) {
	c.Context = context.WithValue(c.Context, usedToken{}, network)
}

// ParseToken reads a token that was typed or piped in.
func ParseToken(c *cli.Context, text []byte) (token.Network, error) {
	network, err := parseToken(text, keepsVerbatim(c))
	if err != nil {
		err = fmt.Errorf("the token is %w", err)
	}
	return network, err
}

// ReadToken reads TokenFlags. All that are given must parse; a file wins over
// --token, and --config over --token-file.
func ReadToken(c *cli.Context) (token.Network, error) {
	if network, used := c.Context.Value(usedToken{}).(token.Network); used {
		return network, nil
	}
	network, err := token.Network{}, ErrNoToken
	if text := c.String("token"); text != "" {
		if network, err = parseToken([]byte(text), keepsVerbatim(c)); err != nil {
			if _, statErr := os.Stat(text); statErr == nil {
				return network, errors.New("the token is the name of a file: give that with --token-file")
			}
			return network, fmt.Errorf("the token is %w", err)
		}
	}
	for _, flag := range []string{"token-file", "config"} {
		if path := c.String(flag); path != "" {
			if network, err = readTokenFile(flag, path, keepsVerbatim(c)); err != nil {
				return network, err
			}
		}
	}
	return network, err
}

// keepsVerbatim accepts a network with pasted characters in its secrets if the user says
// so, or if this host has run in it: an upgrade must not move a node to another network.
func keepsVerbatim(c *cli.Context) func(token.Network) bool {
	return func(network token.Network) bool {
		dir, err := ReadStateDir(c)
		if err == nil {
			_, err = os.Stat(filepath.Join(dir, network.ID().String()))
		}
		return err == nil || c.Bool("token-verbatim")
	}
}

func parseToken(text []byte, keep func(token.Network) bool) (token.Network, error) {
	network, err := token.Parse(text)
	if pasted, ok := errors.AsType[*token.PastedError](err); ok {
		if keep(pasted.Verbatim) {
			return pasted.Verbatim, nil
		}
		err = fmt.Errorf("%w; only if members already run with this very text, add --token-verbatim", err)
	}
	return network, err
}

// ReadTokenFile reads the token that a service was installed with.
func ReadTokenFile(path string) (token.Network, error) {
	return readTokenFile("token-file", path, func(token.Network) bool { return true })
}

func readTokenFile(flag, path string, keep func(token.Network) bool) (token.Network, error) {
	text, err := readStart(path, token.MaxSize+1)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		// A path this long is more likely the secret itself, whole or in part.
		if len(path) > longestShownPath {
			return token.Network{}, fmt.Errorf("--%s takes the name of a file (%w): give the token itself with --token", flag, pathErr.Err)
		}
		return token.Network{}, fmt.Errorf("cannot read --%s %q (%w): name a readable file that holds the token", flag, path, pathErr.Err)
	} else if err != nil {
		return token.Network{}, err
	}
	network, err := parseToken(text, keep)
	if err != nil {
		return network, fmt.Errorf("the token in %q is %w", path, err)
	}
	return network, nil
}

// readStart reads at most limit bytes, so that a wrong path cannot fill memory.
func readStart(path string, limit int64) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	return io.ReadAll(io.LimitReader(f, limit))
}
