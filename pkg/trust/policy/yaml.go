package policy

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/mudler/edgevpn/internal/text"
)

const (
	// MaxSize is the most bytes that a policy file may have: about 5,000 rules.
	MaxSize = 512 << 10
	// maxItems bounds what YAML's aliases can multiply a file into.
	maxItems = MaxSize / 2
)

// Error is a mistake in a policy file.
type Error struct {
	Line int
	Err  error
}

func (e *Error) Error() string { return fmt.Sprintf("line %d: %v", e.Line, e.Err) }
func (e *Error) Unwrap() error { return e.Err }

// Text decodes a file, as editors save it and people paste it, into the text that Parse reads.
// Parse itself forgives nothing of the kind, since members of every release must read a policy alike.
func Text(file []byte) string {
	// The decoder replaces what is not valid, and so does not fail.
	file, _, _ = transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), file)
	saved := strings.NewReplacer("\r\n", "\n", "\r", "\n", "\u00a0", " ").Replace(string(file))
	retyped := text.Unframe(text.RetypeYAML(saved))
	if isYAML(retyped) {
		return retyped
	} else if isYAML(saved) { // a rule's name that starts with a quotation
		return saved
	}
	// Beside lines that spaces indent, the width of a tab would be a guess.
	if !strings.Contains(retyped, "\n ") {
		return text.ExpandTabs(retyped, len("- "))
	}
	return retyped
}

func isYAML(s string) bool {
	_, err := document(s)
	return err == nil
}

// document parses text, which must hold exactly one YAML document.
func document(text string) (*yaml.Node, error) {
	if len(text) > MaxSize {
		return nil, fmt.Errorf("the policy is over the limit of %d bytes: use tags and port ranges to shorten it", MaxSize)
	}
	var root *yaml.Node
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var next yaml.Node
		switch err := decoder.Decode(&next); {
		case errors.Is(err, io.EOF) && root == nil:
			return nil, errors.New("the policy is empty: to let every member reach every other, write `rules: []`")
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, syntaxError(err)
		case isEmpty(next.Content[0]):
		case root != nil:
			return nil, &Error{next.Line, errors.New("a second document starts here: remove the ---")}
		default:
			root = next.Content[0]
		}
	}
}

func syntaxError(err error) error {
	message := strings.TrimPrefix(err.Error(), "yaml: ")
	line := 1 // which is the one line that the library does not name
	if _, err := fmt.Sscanf(message, "line %d:", &line); err == nil {
		_, message, _ = strings.Cut(message, ": ")
	}
	err = fmt.Errorf("%s: the file must be YAML, indented with spaces and not tabs, and a * needs quotes around it", message)
	if line == 1 && strings.Contains(message, "anchor") { // nor does it say where an alias is
		return err
	}
	return &Error{line, err}
}

func isEmpty(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.Tag == "!!null" }

// reader walks a YAML tree. It keeps the first error, and does nothing after it.
type reader struct {
	err   error
	items int
}

func (r *reader) check(n *yaml.Node, err error) {
	if r.err == nil && err != nil {
		r.err = &Error{n.Line, err}
	}
}

func (r *reader) fail(n *yaml.Node, format string, args ...any) {
	r.check(n, fmt.Errorf(format, args...))
}

// enter follows an alias, and reports whether to read on.
func (r *reader) enter(n *yaml.Node) (*yaml.Node, bool) {
	if r.items++; r.items > maxItems {
		r.fail(n, "the policy has over %d items with its aliases written out: use tags instead", maxItems)
	}
	if n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	return n, r.err == nil
}

// pairs visits a mapping. A missing or empty one has no pairs.
func (r *reader) pairs(n *yaml.Node, visit func(key string, at, value *yaml.Node)) {
	if n == nil {
		return
	}
	n, ok := r.enter(n)
	if !ok || isEmpty(n) {
		return
	}
	if n.Kind != yaml.MappingNode {
		r.fail(n, "expected lines of the form `key: value` here")
		return
	}
	for pair := range slices.Chunk(n.Content, 2) {
		if key, ok := r.enter(pair[0]); ok {
			visit(strings.TrimSpace(key.Value), key, pair[1])
		}
	}
}

// fields returns a mapping's values by key. A key that is unknown or repeated
// is an error, since skipping it could allow more than was meant. Letter case
// and a plural's s do not matter.
func (r *reader) fields(n *yaml.Node, known ...string) map[string]*yaml.Node {
	values := map[string]*yaml.Node{}
	r.pairs(n, func(key string, at, value *yaml.Node) {
		i := slices.IndexFunc(known, func(k string) bool {
			return strings.TrimSuffix(k, "s") == strings.TrimSuffix(strings.ToLower(key), "s")
		})
		switch {
		case i < 0:
			r.fail(at, "unknown key %q: use one of %s", key, strings.Join(known, ", "))
		case values[known[i]] != nil:
			r.fail(at, "%q is given twice: merge the two", key)
		default:
			values[known[i]] = value
		}
	})
	return values
}

// list visits a sequence, or a lone item in place of one.
func (r *reader) list(n *yaml.Node, visit func(*yaml.Node)) {
	if n == nil {
		return
	}
	switch n, ok := r.enter(n); {
	case !ok || isEmpty(n):
	case n.Kind != yaml.SequenceNode:
		visit(n)
	default:
		for _, item := range n.Content {
			if item, ok := r.enter(item); ok {
				visit(item)
			}
		}
	}
}

// words visits a list of words, which commas may also separate, and returns their number.
func (r *reader) words(n *yaml.Node, visit func(word string) error) (count int) {
	r.list(n, func(item *yaml.Node) {
		if item.Kind != yaml.ScalarNode {
			r.fail(item, "expected a word or a list of words here; tag:NAME and NAME:PORT take no space after the colon")
			return
		}
		for word := range strings.SplitSeq(item.Value, ",") {
			if _, ok := r.enter(item); ok && strings.TrimSpace(word) != "" {
				count++
				r.check(item, visit(strings.TrimSpace(word)))
			}
		}
	})
	return count
}

// someWords is words for a key that may be missing, but not empty.
func (r *reader) someWords(n *yaml.Node, visit func(word string) error) {
	if n != nil && r.words(n, visit) == 0 {
		r.fail(n, "this key has no value: give one, or remove the line")
	}
}

// word is someWords for a key that takes one value.
func (r *reader) word(n *yaml.Node, visit func(word string) error) {
	seen := false
	r.someWords(n, func(word string) error {
		if seen {
			return fmt.Errorf("this key takes one value: remove %q", word)
		}
		seen = true
		return visit(word)
	})
}
