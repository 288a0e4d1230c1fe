package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/urfave/cli/v2"
	"golang.org/x/term"

	"github.com/mudler/edgevpn/pkg/config"
	"github.com/mudler/edgevpn/pkg/config/token"
)

const (
	// inputPatience is how long a pipe is given to bring a token that is not needed. That of ssh may never end.
	inputPatience = time.Second
	// pastePause tells the Enter that ends a pasted token from the line breaks within it.
	pastePause = 200 * time.Millisecond
)

var errNoTokenGiven = errors.New("there is no token or invite: paste one at the prompt, or give it on standard input, " +
	"in --token-file or in EDGEVPNTOKEN; `edgevpn -g -b` makes the token of a new network")

// namesToken reports whether a flag or a variable gives the token. It reads none, since a pipe can be read only once.
func namesToken(c *cli.Context) bool {
	return c.String("token") != "" || c.String("token-file") != "" || c.String("config") != ""
}

// takeToken returns the token that `edgevpn up` was given, or else the installed one, or else asks for one.
func takeToken(c *cli.Context, installed token.Network, isInstalled bool) (token.Network, error) {
	if c.String("token-file") != "-" {
		if network, err := config.ReadToken(c); !errors.Is(err, config.ErrNoToken) {
			return network, err
		} else if isInstalled {
			if network, piped, err := pipedToken(c); piped || err != nil {
				return network, err
			}
			return installed, nil
		}
	}
	text, err := readSecretInput(c)
	if err != nil {
		return token.Network{}, err
	} else if len(bytes.TrimSpace(text)) == 0 {
		return token.Network{}, errNoTokenGiven
	}
	return config.ParseToken(c, text)
}

// pipedToken returns a token that is waiting on standard input.
func pipedToken(c *cli.Context) (network token.Network, piped bool, err error) {
	if f, ok := c.App.Reader.(*os.File); ok && isTerminal(f) {
		return network, false, nil
	}
	ctx, cancel := context.WithTimeout(c.Context, inputPatience)
	defer cancel()
	start, _ := await(ctx, func() ([]byte, error) { return io.ReadAll(io.LimitReader(c.App.Reader, 1)) })
	if len(start) == 0 {
		return network, false, nil
	}
	rest, err := readSecretInput(c)
	text := slices.Concat(start, rest)
	if err != nil || len(bytes.TrimSpace(text)) == 0 {
		return network, false, err
	}
	if network, err = config.ParseToken(c, text); err != nil {
		err = fmt.Errorf("%w; if standard input was not meant for it, add </dev/null", err)
	}
	return network, true, err
}

// readSecretInput reads standard input, with a prompt and no echo if that is a terminal.
func readSecretInput(c *cli.Context) ([]byte, error) {
	terminal, ok := c.App.Reader.(*os.File)
	if !ok || !isTerminal(terminal) {
		return await(c.Context, func() ([]byte, error) { return io.ReadAll(io.LimitReader(c.App.Reader, token.MaxSize+1)) })
	}
	// A terminal that edits lines cuts a long invite off, and would hand the shell all but the first line of a wrapped one.
	settings, err := term.MakeRaw(int(terminal.Fd()))
	if err != nil {
		return nil, err
	}
	_, _ = fmt.Fprint(c.App.ErrWriter, "Token or invite (not shown): ")
	text, err := readPaste(c.Context, terminal)
	_ = term.Restore(int(terminal.Fd()), settings)
	_, _ = fmt.Fprintln(c.App.ErrWriter)
	return text, err
}

// readPaste reads a raw terminal's keys up to an Enter that nothing follows at once.
func readPaste(ctx context.Context, terminal io.Reader) (text []byte, err error) {
	const interrupt, endOfInput, killLine, backspace, del = 3, 4, 21, 8, 127
	for len(text) <= token.MaxSize {
		keys, err := readKeys(ctx, terminal, bytes.HasSuffix(text, []byte("\n")))
		if len(keys) == 0 && ctx.Err() == nil {
			return text, nil
		} else if len(keys) == 0 {
			return nil, err
		}
		for _, key := range keys {
			switch key {
			case interrupt:
				return nil, context.Canceled
			case endOfInput:
				return text, nil
			case killLine:
				text = nil
			case backspace, del:
				text = text[:max(len(text)-1, 0)]
			case '\r':
				text = append(text, '\n')
			default:
				text = append(text, key)
			}
		}
	}
	return text, nil
}

func readKeys(ctx context.Context, terminal io.Reader, briefly bool) ([]byte, error) {
	if briefly {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, pastePause)
		defer cancel()
	}
	return await(ctx, func() ([]byte, error) {
		keys := make([]byte, 4096)
		n, err := terminal.Read(keys)
		return keys[:n], err
	})
}
