package token

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/mudler/edgevpn/internal/text"
)

// PastedError is for a document that is one network as it stands, and another
// without the curly quotes or invisible characters that pasting has put into
// it. Earlier releases took it as it stands, so either may have members.
type PastedError struct {
	// Verbatim is the network that has those characters in its secrets.
	Verbatim Network
	where    string
}

func (e *PastedError) Error() string {
	return "altered by pasting (" + e.where + ", which would make it another network's): " + retypeAdvice
}

// Unwrap returns ErrInvalid.
func (e *PastedError) Unwrap() error { return ErrInvalid }

const retypeAdvice = "delete every such character, or copy the token again as a file"

func (n Network) secrets() []string {
	return []string{n.OTP.DHT.Key, n.OTP.Crypto.Key, n.RoomName, n.Rendezvous, n.MDNS}
}

// Pasted reports whether a secret has a character that looks like the work of a mail program or a wiki.
func (n Network) Pasted() bool { return slices.ContainsFunc(n.secrets(), hasLookalike) }

func hasLookalike(s string) bool {
	_, found := text.FindLookalike(s)
	return found || stray.MatchString(s)
}

// stray is an HTML entity, a mail's quoted-printable byte or a foreign character, beside a secret that Generate has made.
var stray = regexp.MustCompile(fmt.Sprintf(`%[1]s%[2]s|%[2]s%[1]s`, `(?:&#?\w+;|=[0-9A-F]{2}|[^\x00-\x7f])`, fmt.Sprintf(`[A-Za-z0-9]{%d}`, secretLength)))

var (
	comment = regexp.MustCompile(`(?m)(?:^|[ \t])#.*`)
	// assignment is how shells, environment files, units, manifests and mails introduce a token.
	assignment = regexp.MustCompile("(?im)(?:\\bEDGEVPNTOKEN[\"']?[ \t]*[=:]|--token[ =]|^[\\w \t]*\\b(?:token|invite)[ \t]*[=:])(?:[ \t]*[|>]-?)?[\\s\"'`]*")
	// assigned is a token up to the end of its word, and the lines on which it goes on.
	assigned = regexp.MustCompile("^[^\\s\"'`;,]*(?:[ \t]*\n[ \t]*[A-Za-z0-9+/]+=*(?:[\"'`]|[ \t]*(?m:$)))*")
	// generated is the form of the secrets that Generate and WithRecovery make.
	generated = regexp.MustCompile(`^[A-Za-z0-9.]*$`)
	newlines  = strings.NewReplacer("\r\n", "\n", "\r", "\n")
)

// findToken returns the base64 in s, without the notes around it and on the lines
// that it had there. isToken is false if s can only be YAML.
func findToken(s string) (encoded string, isToken bool, err error) {
	s = comment.ReplaceAllString(text.Unframe(text.Retype(newlines.Replace(s))), "")
	introductions := assignment.FindAllStringIndex(s, -1)
	if strings.Contains(strings.ToLower(s), "otp:") || introductions == nil {
		return blankLinesBefore(s) + unwrap(s), !strings.Contains(s, ":"), nil // base64 has no colon
	} else if len(introductions) > 1 {
		return "", true, errors.New("it has several tokens, and takes one")
	}
	start := introductions[0][1]
	return strings.Repeat("\n", strings.Count(s[:start], "\n")) + strings.TrimRight(assigned.FindString(s[start:]), "\"'`"), true, nil
}

// blankLinesBefore returns as many line breaks as trimming s takes from its start.
func blankLinesBefore(s string) string {
	content := strings.Index(s, strings.TrimSpace(s))
	return strings.Repeat("\n", strings.Count(s[:content], "\n"))
}

// readDocument reads YAML as it was meant, where that is beyond doubt.
func readDocument(s string) (Network, error) {
	verbatim, errVerbatim := parseYAML(s)
	meant, errMeant := parseRetyped(s)
	where := findLookalike(s)
	switch {
	case errVerbatim == nil && where != "" && (verbatim.Pasted() || errMeant == nil && meant.YAML() != verbatim.YAML()):
		return Network{}, &PastedError{verbatim, where}
	case errVerbatim == nil:
		return verbatim, nil
	case where != "" && errMeant != nil:
		return Network{}, fmt.Errorf("%w, and %s", errMeant, where)
	case where != "" && !generated.MatchString(strings.Join(meant.secrets(), "")):
		return Network{}, errors.New(where)
	}
	return meant, errMeant
}

// parseRetyped tries each usual width of a tab. A wrong one leaves the document without keys that it needs.
func parseRetyped(s string) (n Network, err error) {
	s = text.Unframe(text.RetypeYAML(newlines.Replace(s)))
	for _, width := range []int{2, 4, 8} {
		if n, err = parseYAML(text.ExpandTabs(s, width)); err == nil {
			break
		}
	}
	return n, err
}

// findLookalike says which is the first outside comments and on which line, or nothing.
func findLookalike(s string) string {
	for i, line := range strings.Split(comment.ReplaceAllString(newlines.Replace(s), ""), "\n") {
		if l, found := text.FindLookalike(line); found {
			return fmt.Sprintf("line %d of its YAML has %s", i+1, l)
		} else if stray.MatchString(line) {
			return fmt.Sprintf("line %d of its YAML has characters beside a secret's %d letters and digits", i+1, secretLength)
		}
	}
	return ""
}

// quoteLookalikes puts the values below node that have any in double quotes, where escapeLookalikes can follow.
func quoteLookalikes(node *yaml.Node) {
	if hasLookalike(node.Value) {
		node.Style = yaml.DoubleQuotedStyle
	}
	for _, child := range node.Content {
		quoteLookalikes(child)
	}
}

// escapeLookalikes writes them so that every release takes them as meant.
func escapeLookalikes(document string) string {
	var escaped strings.Builder
	for _, r := range document {
		if _, is := text.Typed(r); is {
			fmt.Fprintf(&escaped, `\U%08X`, r)
		} else {
			escaped.WriteRune(r)
		}
	}
	return stray.ReplaceAllStringFunc(escaped.String(), func(match string) string {
		runes := []rune(match)
		return fmt.Sprintf(`\U%08X%s\U%08X`, runes[0], string(runes[1:len(runes)-1]), runes[len(runes)-1])
	})
}
