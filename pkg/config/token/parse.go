package token

import (
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/mudler/edgevpn/pkg/protocol"
)

// MaxSize is the most bytes that a token or config file may have. A generated
// token has about 550.
const MaxSize = 64 << 10

// ErrInvalid marks text that is neither a token nor a config file. No error
// from Parse quotes the text, since that is a secret.
var ErrInvalid = errors.New("cut off or garbled")

// fix never suggests a new token, which would be another network's.
const fix = "copy all of it again from a member, with nothing around it"

var (
	errorLine = regexp.MustCompile(`line \d+`)
	notBase64 = regexp.MustCompile(`[^A-Za-z0-9+/=\s]`)
)

// Parse reads a token or a config file, as people paste and save them: with a
// byte order mark, CRLF, tabs, comments, quotes or spaces around it, after
// EDGEVPNTOKEN=, or wrapped over lines. Where it could be either of two
// networks, the error is a *PastedError.
func Parse(text []byte) (Network, error) {
	n, err := parse(text)
	if _, pasted := errors.AsType[*PastedError](err); pasted {
		return Network{}, err
	} else if err != nil {
		return Network{}, fmt.Errorf("%w (%w): %s", ErrInvalid, err, fix)
	}
	return n, nil
}

func parse(text []byte) (Network, error) {
	if len(text) > MaxSize {
		return Network{}, fmt.Errorf("it is over %d bytes long", MaxSize)
	}
	s := decode(text)
	encoded, isToken, err := findToken(s)
	if _, notYAML := parseYAML(s); !isToken || notYAML == nil {
		return readDocument(s)
	} else if err != nil {
		return Network{}, err
	}
	return parseBase64(encoded)
}

func decode(text []byte) string {
	// The decoder replaces what is not valid, and so does not fail.
	text, _, _ = transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), text)
	return string(text)
}

// unwrap takes off the spaces and quotes around s.
func unwrap(s string) string {
	s = strings.TrimSpace(s)
	for _, quotes := range [][2]string{{`"`, `"`}, {"'", "'"}, {"`", "`"}, {"“", "”"}, {"‘", "’"}} {
		if inner, ok := strings.CutPrefix(s, quotes[0]); ok {
			// YAML may itself start with a quoted key and end with a quoted value.
			if inner, ok = strings.CutSuffix(inner, quotes[1]); ok && !strings.Contains(inner, quotes[1]) {
				return strings.TrimSpace(inner)
			}
		}
	}
	return s
}

func parseBase64(s string) (Network, error) {
	if at := notBase64.FindStringIndex(s); at != nil {
		return Network{}, fmt.Errorf("line %d has %+q, which base64 does not", 1+strings.Count(s[:at[0]], "\n"), s[at[0]:at[1]])
	}
	if s = strings.TrimRight(strings.Join(strings.Fields(s), ""), "="); s == "" {
		return Network{}, errors.New("it is empty")
	}
	document, err := base64.RawStdEncoding.DecodeString(s)
	if err != nil {
		return Network{}, errors.New("it is not whole base64")
	}
	n, err := readDocument(decode(document))
	if err != nil {
		return Network{}, err
	}
	// A token that lost only its last few characters still has every key.
	size := strconv.Itoa(n.MaxMessageSize)
	if n.MaxMessageSize != maxMessageSize && strings.HasPrefix(strconv.Itoa(maxMessageSize), size) &&
		strings.HasSuffix(string(document), size) {
		return Network{}, errors.New("its end is missing")
	}
	return n, nil
}

// parseYAML takes every character as it stands, as all releases have.
func parseYAML(s string) (Network, error) {
	var document yaml.Node
	var n Network
	err := yaml.Unmarshal([]byte(blankLinesBefore(s)+dedent(unwrap(s))), &document)
	if err == nil {
		foldKeys(&document, false)
		err = document.Decode(&n)
	}
	if err != nil {
		// The library's own message can quote a value.
		if line := errorLine.FindString(err.Error()); line != "" {
			return Network{}, fmt.Errorf("its YAML is wrong at %s", line)
		}
		return Network{}, errors.New("it does not hold YAML")
	}
	return n, n.validate()
}

// dedent takes off the margin of a document that was pasted with one. The first
// line has already lost its own.
func dedent(s string) string {
	lines := strings.Split(s, "\n")
	margin := len(s)
	for _, line := range lines[1:] {
		if content := strings.TrimSpace(line); content != "" && content[0] != '#' {
			margin = min(margin, len(line)-len(strings.TrimLeft(line, " \t")))
		}
	}
	for i, line := range lines {
		indent := len(line) - len(strings.TrimLeft(line, " \t"))
		lines[i] = line[min(indent, margin):]
	}
	return strings.Join(lines, "\n")
}

// foldKeys puts the keys below node in lower case, except those that are the
// user's own bucket names.
func foldKeys(node *yaml.Node, userNames bool) {
	var key string
	for i, child := range node.Content {
		if node.Kind != yaml.MappingNode || i%2 == 1 {
			foldKeys(child, key == "buckets")
		} else if !userNames {
			child.Value = strings.ToLower(child.Value)
			key = child.Value
		}
	}
}

// validate insists on what no network can work without. Since the message size
// is printed last, it also notices a document that was cut short.
func (n Network) validate() error {
	_, errID := protocol.ParseNetworkID(n.KeptID)
	for _, required := range []struct {
		key     string
		present bool
	}{
		{"otp.dht.key", n.OTP.DHT.Key != "" || n.Rendezvous != "" || n.Guest},
		{"otp.dht.interval", n.OTP.DHT.Key == "" || n.OTP.DHT.Interval > 0},
		{"otp.crypto.key", n.OTP.Crypto.Key != "" || n.Guest},
		{"otp.crypto.interval", n.OTP.Crypto.Interval > 0 || n.Guest},
		{"room", n.RoomName != ""},
		{"admin key", !n.Managed() && n.Invite == nil && n.KeptID == "" || isKey(n.Admin)},
		{"id", n.KeptID == "" && n.Rotated == 0 && !n.Guest || errID == nil},
		{"recovery key", n.GainedRecovery == "" || isKey(n.GainedRecovery)},
		{"max_message_size", n.MaxMessageSize > 0},
	} {
		if !required.present {
			return fmt.Errorf("it has no %s", required.key)
		}
	}
	return nil
}
