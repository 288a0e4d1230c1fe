package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/node/state"
)

const (
	completeMembers = "complete-members"
	// completionTimeout is as long as a person will wait after pressing Tab.
	completionTimeout = 2 * time.Second
)

// completeMembersCommand is for the scripts of `edgevpn completion`. Given the
// words that have been typed, it prints the members that may come next.
func completeMembersCommand() *cli.Command {
	return &cli.Command{
		Name: completeMembers, Hidden: true, Flags: clientFlags(),
		Action: func(c *cli.Context) error {
			// bash makes a word of each equals sign.
			words := slices.DeleteFunc(c.Args().Slice(), func(word string) bool { return word == "=" })
			wanted, onlyExits := wantsMember(rootOf(c.App), words)
			if !wanted {
				return nil
			}
			for _, name := range []string{"instance", "state-dir"} {
				if value, typed := typedValue(words, name); typed {
					_ = c.Set(name, value) // which fails only for an unknown flag
				}
			}
			var cancel context.CancelFunc
			c.Context, cancel = context.WithTimeout(c.Context, completionTimeout)
			defer cancel()
			d, err := findDaemon(c, state.RoleVPN, state.RoleNode)
			if err != nil {
				return errSilent
			}
			status, err := d.client.Status(c.Context)
			if err != nil {
				return errSilent
			}
			return printMemberNames(c.App.Writer, status, onlyExits)
		},
	}
}

// memberWord is what the help calls an operand or a flag's value that is a member.
const memberWord = "MEMBER"

func takesMember(flag cli.Flag) bool { return strings.Contains(describeFlag(flag).name, memberWord) }

// wantsMember goes by the flag that comes last, or else by the command's name for its next operand.
func wantsMember(root *cli.Command, words []string) (wanted, onlyExits bool) {
	line := arrange(root, words)
	if len(words) > 0 && strings.HasPrefix(words[len(words)-1], "-") {
		name := strings.TrimLeft(words[len(words)-1], "-")
		if flag := findFlag(line.command, name); flag != nil && takesValue(flag) {
			return takesMember(flag), name == "exit-node"
		}
	}
	operands, next := strings.Fields(line.command.ArgsUsage), len(line.operands)
	if strings.Contains(line.command.ArgsUsage, memberWord+"...") {
		next = min(next, len(operands)-1)
	}
	return next < len(operands) && strings.Contains(operands[next], memberWord), false
}

func typedValue(words []string, flag string) (value string, typed bool) {
	for i, word := range words {
		if value, joined := strings.CutPrefix(word, "--"+flag+"="); joined {
			return value, true
		} else if word == "--"+flag && i+1 < len(words) {
			return words[i+1], true
		}
	}
	return "", false
}

// printMemberNames prints only names that a shell takes as they are, since members choose them.
func printMemberNames(w io.Writer, status types.Status, onlyExits bool) error {
	plain := regexp.MustCompile(`^[A-Za-z0-9][\w.-]*$`)
	var names []string
	for _, p := range status.Peers {
		label, _, _ := strings.Cut(p.DNSName, ".")
		isExit := slices.ContainsFunc(status.Routes.Exits, func(e types.Exit) bool { return e.ID == p.ID })
		if name := cmp.Or(label, p.Name); plain.MatchString(name) && (isExit || !onlyExits) {
			names = append(names, name+"\n")
		}
	}
	slices.Sort(names)
	_, err := fmt.Fprint(w, strings.Join(slices.Compact(names), ""))
	return err
}
