package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/api/client"
	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/blockchain"
)

func ledgerCommand() *cli.Command {
	return &cli.Command{
		Name: "ledger", Usage: "read and write the network's ledger",
		UsageText: `sudo edgevpn ledger put config greeting hello
sudo edgevpn ledger get config greeting
sudo edgevpn ledger list machines
sudo edgevpn ledger why machines 10.1.0.7`,
		Subcommands: []*cli.Command{{
			Name: "get", ArgsUsage: "BUCKET [KEY]", Usage: "print a value, or a bucket as a JSON object",
			Flags: clientFlags(jsonFlag()), Action: viaDaemon(1, 2, ledgerGet),
		}, {
			Name: "put", ArgsUsage: "BUCKET KEY VALUE", Usage: "store a value",
			Description: "A JSON object or array is stored as such, and anything else as a string.",
			Flags:       clientFlags(&cli.BoolFlag{Name: "json", Usage: "VALUE is JSON of any type"}),
			Action:      viaDaemon(3, 3, ledgerPut),
		}, {
			Name: "delete", ArgsUsage: "BUCKET KEY", Usage: "delete a key",
			Flags: clientFlags(), Action: viaDaemon(2, 2, ledgerDelete),
		}, removeCommand(), {
			Name: "release", ArgsUsage: "BUCKET KEY", Usage: "give up this node's claim on a key",
			Flags: clientFlags(),
			Action: viaDaemon(2, 2, func(c *cli.Context, daemon *client.Client, args []string) error {
				return daemon.Release(c.Context, args[0], args[1])
			}),
		}, {
			Name: "list", ArgsUsage: "[BUCKET...]", Usage: "list entries with their owners",
			Flags: clientFlags(jsonFlag()), Action: viaDaemon(0, anyNumber, ledgerList),
		}, {
			Name: "watch", ArgsUsage: "[BUCKET...]", Usage: "print each change as it happens",
			Flags: clientFlags(jsonFlag()), Action: viaDaemon(0, anyNumber, ledgerWatch),
		}, {
			Name: "why", ArgsUsage: "BUCKET KEY", Usage: "show a key's owner, version, liveness and recent refusals",
			Flags: clientFlags(jsonFlag()), Action: viaDaemon(2, 2, ledgerWhy),
		}, {
			Name: "verify", Usage: "check every stored signature",
			Flags: clientFlags(jsonFlag()), Action: viaDaemon(0, 0, ledgerVerify),
		}},
	}
}

func ledgerGet(c *cli.Context, daemon *client.Client, args []string) error {
	if len(args) == 1 {
		return printBucket(c, daemon, args[0])
	}
	value, err := mustGet(c, daemon, args[0], args[1])
	if err != nil {
		return err
	}
	var text string
	if c.Bool("json") || !strings.HasPrefix(string(value), `"`) || value.Unmarshal(&text) != nil {
		text = string(value)
	}
	return printValue(c.App.Writer, text)
}

func mustGet(c *cli.Context, daemon *client.Client, bucket, key string) (blockchain.Data, error) {
	value, err := daemon.Get(c.Context, bucket, key)
	if err == nil && value == "" {
		err = fmt.Errorf("there is no key %q in bucket %q: `edgevpn ledger list` shows what there is", key, bucket)
	}
	return value, err
}

func printBucket(c *cli.Context, daemon *client.Client, bucket string) error {
	values, err := daemon.Bucket(c.Context, bucket)
	if err != nil {
		return err
	}
	if len(values) == 0 {
		return fmt.Errorf("there is nothing in bucket %q: `edgevpn ledger list` shows what there is", bucket)
	}
	object := make(map[string]json.RawMessage, len(values))
	for key, value := range values {
		object[key] = json.RawMessage(value)
		if !json.Valid(object[key]) { // another member may store any text
			if object[key], err = json.Marshal(value); err != nil {
				return err
			}
		}
	}
	return printJSON(c.App.Writer, object, "  ")
}

func ledgerPut(c *cli.Context, daemon *client.Client, args []string) error {
	value, err := parseValue(args[2], c.Bool("json"))
	if err != nil {
		return err
	}
	return daemon.Set(c.Context, args[0], args[1], value)
}

// parseValue returns the JSON to store for what the user typed.
func parseValue(typed string, isJSON bool) (blockchain.Data, error) {
	valid := json.Valid([]byte(typed))
	switch {
	case !utf8.ValidString(typed):
		return "", errors.New("the value is not UTF-8 text: put binary data in base64")
	case isJSON && !valid:
		return "", errors.New("the value is not JSON: mend it, or leave out --json to store it as a string")
	case isJSON, valid && strings.ContainsAny(strings.TrimSpace(typed)[:1], "{["):
		return blockchain.Data(typed), nil
	}
	return blockchain.Marshal(typed)
}

func ledgerDelete(c *cli.Context, daemon *client.Client, args []string) error {
	if _, err := mustGet(c, daemon, args[0], args[1]); err != nil {
		return err
	}
	return daemon.Remove(c.Context, args[0], args[1])
}

func ledgerList(c *cli.Context, daemon *client.Client, buckets []string) error {
	entries, err := daemon.Entries(c.Context, buckets...)
	if err != nil {
		return err
	}
	names, err := memberNames(c.Context, daemon)
	if err != nil {
		return err
	}
	return show(c, entries, func(t *table, entries []types.Entry) {
		t.row("BUCKET", "KEY", "OWNER", "VALUE")
		for _, e := range entries {
			t.row(e.Bucket, e.Key, names.of(e.Owner), clip(string(e.Value), 80))
		}
	})
}

func ledgerWatch(c *cli.Context, daemon *client.Client, buckets []string) error {
	changes, err := daemon.Watch(c.Context, buckets...)
	if err != nil {
		return err
	}
	defer changes.Close()
	fmt.Fprintln(c.App.ErrWriter, "watching; Ctrl-C stops")
	for {
		change, err := changes.Next()
		if c.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
		if err := printChange(c.App.Writer, change, c.Bool("json")); err != nil {
			return err
		}
	}
}

func printChange(w io.Writer, change types.Entry, asJSON bool) error {
	if asJSON {
		return printJSON(w, change, "")
	}
	t := newTable(w)
	if change.Deleted {
		t.row("delete", change.Bucket, change.Key)
	} else {
		t.row("put", change.Bucket, change.Key, string(change.Value))
	}
	return t.flush()
}
