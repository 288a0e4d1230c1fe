package cli

import (
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"regexp"
	"strings"

	"github.com/urfave/cli/v2"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/mudler/edgevpn/api/client"
	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services/zones"
)

func zoneKeyCommand() *cli.Command {
	return &cli.Command{Name: "key", Usage: "add and remove the TSIG keys that allow updates and transfers", Subcommands: []*cli.Command{{
		Name: "add", ArgsUsage: "ZONE NAME", Usage: "make a key and print it, this once, as nsupdate -k and dig -k take it",
		Flags: clientFlags(
			&cli.StringFlag{Name: "only", Usage: "allow only `WHAT`: update or transfer"},
			&cli.StringFlag{Name: "algorithm", Value: zones.DefaultAlgorithm, Usage: "use `HMAC`, from hmac-sha1 to hmac-sha512"},
			&cli.StringFlag{Name: "secret-file", Usage: "take the secret from `FILE`: a BIND key file, or base64 alone"}),
		Action: viaDaemon(2, 2, addZoneKey),
	}, {
		Name: "remove", Aliases: []string{"delete", "rm"}, ArgsUsage: "ZONE NAME", Usage: "destroy a key", Flags: clientFlags(),
		Action: viaDaemon(2, 2, func(c *cli.Context, daemon *client.Client, args []string) error {
			_, err := daemon.RemoveZoneKey(c.Context, args[0], args[1])
			return err
		}),
	}}}
}

func addZoneKey(c *cli.Context, daemon *client.Client, args []string) error {
	const secretSize = 32
	only := strings.ToLower(strings.TrimSpace(c.String("only")))
	if c.IsSet("only") && only != "update" && only != "transfer" {
		return fmt.Errorf("--only %q is not valid: give update or transfer", clip(only, 40))
	}
	key := types.NewZoneKey{
		ZoneKey: protocol.ZoneKey{Name: args[1], Algorithm: c.String("algorithm"), Update: only != "transfer", Transfer: only != "update"},
		Secret:  make([]byte, secretSize),
	}
	_, _ = rand.Read(key.Secret) // never fails
	if c.IsSet("secret-file") {
		if err := readSecretFile(c.String("secret-file"), &key); err != nil {
			return err
		}
	}
	info, err := daemon.AddZoneKey(c.Context, args[0], key)
	if err != nil || c.IsSet("secret-file") {
		return err
	}
	added := info.Keys[len(info.Keys)-1]
	_, err = fmt.Fprintf(c.App.Writer, "key %q {\n\talgorithm %s;\n\tsecret %q;\n};\n", added.Name, added.Algorithm, base64.StdEncoding.EncodeToString(key.Secret))
	return err
}

// readSecretFile sets a key's secret, and its algorithm if the file names one. No error quotes the file.
func readSecretFile(path string, key *types.NewZoneKey) error {
	const maxSize = 64 << 10
	content, err := readInput(path, maxSize)
	if err == nil {
		content, _, err = transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), content)
	}
	if err != nil {
		return err
	}
	text := regexp.MustCompile(`(?m)^\s*(#|// ).*$`).ReplaceAllString(string(content), "")
	switch secrets := regexp.MustCompile(`(?i)\bsecret\s+"([^"]*)"`).FindAllStringSubmatch(text, -1); len(secrets) {
	case 0:
	case 1:
		if algorithm := regexp.MustCompile(`(?i)\balgorithm\s+"?([\w.-]+)`).FindStringSubmatch(text); algorithm != nil {
			key.Algorithm = algorithm[1]
		}
		text = secrets[0][1]
	default:
		return fmt.Errorf("%s holds %d keys: give a file with one", path, len(secrets))
	}
	if key.Secret, err = base64.StdEncoding.DecodeString(strings.Join(strings.Fields(text), "")); err != nil {
		return fmt.Errorf("%s holds no secret: give a file from tsig-keygen, or one with the secret in base64", path)
	}
	return nil
}

func describeZoneKey(key protocol.ZoneKey) string {
	text := key.Name + " " + key.Algorithm
	if key.Update {
		text += ", update"
	}
	if key.Transfer {
		text += ", transfer"
	}
	return text
}
