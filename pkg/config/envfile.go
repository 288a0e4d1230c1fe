package config

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/urfave/cli/v2"
	encodings "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/mudler/edgevpn/internal/text"
)

// maxEnvFileSize is far above any real file, and keeps a wrong path from filling memory.
const maxEnvFileSize = 1 << 20

// EnvFileFlags name the file of settings that a daemon reads at its start and on SIGHUP.
func EnvFileFlags() []cli.Flag {
	return []cli.Flag{&cli.StringFlag{
		Name: "env-file", Category: categoryNode, TakesFile: true,
		Usage: "read variables from `FILE`, as lines of NAME=VALUE, now and on SIGHUP",
	}}
}

// Variable returns the name of the variable that sets a flag, or "".
func Variable(flag cli.Flag) string {
	if names := variables(flag); len(names) > 0 {
		return names[0]
	}
	return ""
}

func variables(flag cli.Flag) []string {
	if documented, ok := flag.(cli.DocGenerationFlag); ok {
		return documented.GetEnvVars()
	}
	return nil
}

// EnvFile is a file of variables, in the form of systemd's EnvironmentFile.
type EnvFile struct {
	Values map[string]string
	lines  []envLine
}

type envLine struct{ name, text string } // a comment has no name

// ReadEnvFile reads the file at path. One that does not exist is empty, if mayLack.
// Names of the flags' variables may be in any letter case.
func ReadEnvFile(path string, flags []cli.Flag, mayLack bool) (EnvFile, error) {
	content, err := readStart(path, maxEnvFileSize+1)
	if err != nil && (!mayLack || !errors.Is(err, fs.ErrNotExist)) {
		return EnvFile{}, fmt.Errorf("cannot read the environment file (%w): name a readable file of NAME=VALUE lines", err)
	} else if len(content) > maxEnvFileSize {
		return EnvFile{}, fmt.Errorf("%s is over 1 MiB: name a file of NAME=VALUE lines", path)
	}
	content, _, _ = transform.Bytes(encodings.BOMOverride(transform.Nop), content) // it replaces what is not valid
	file, err := parseEnv(string(content), flags)
	if err != nil {
		return EnvFile{}, fmt.Errorf("%s, %w", path, err)
	}
	return file, nil
}

// parseEnv never quotes a line in an error, since a line may hold a secret.
func parseEnv(content string, flags []cli.Flag) (EnvFile, error) {
	var known []string
	for _, flag := range flags {
		known = append(known, variables(flag)...)
	}
	assignment := regexp.MustCompile(`^(?:export\s+)?([A-Za-z_]\w{0,63})\s*=(?:\s+#.*|\s*(.*))$`)
	unquote := newUnquoter()
	content = strings.NewReplacer("\ufeff", "", "\r\n", "\n", "\r", "\n").Replace(content)

	file := EnvFile{Values: map[string]string{}}
	for written := range strings.Lines(content) {
		line, number := envLine{text: retypeEnv(written)}, len(file.lines)+1
		if line.text != "" && line.text[0] != '#' && line.text[0] != ';' {
			parts := assignment.FindStringSubmatch(line.text)
			if parts == nil || strings.ContainsRune(line.text, 0) {
				return EnvFile{}, fmt.Errorf("line %d: not a setting: write NAME=VALUE on one line, in UTF-8, or begin a comment with #%s", number, text.Hint(written))
			}
			line.name = parts[1]
			if upper := strings.ToUpper(line.name); slices.Contains(known, upper) {
				line.name = upper
			} else if strings.HasPrefix(upper, "EDGEVPN") {
				return EnvFile{}, fmt.Errorf("line %d: there is no setting %s: `edgevpn --help` lists them", number, line.name)
			}
			value, ok := unquote(parts[2])
			if !ok {
				return EnvFile{}, fmt.Errorf("line %d: a quote is not closed at the end of the value: put the whole value in one pair of quotes%s", number, text.Hint(written))
			}
			file.Values[line.name] = value
		}
		file.lines = append(file.lines, line)
	}
	return file, nil
}

// retypeEnv returns a line as it was typed before a mail program or a wiki had it. A value
// in straight quotes stays as it is, and so does one that names a file as it stands.
func retypeEnv(line string) string {
	before, value, assigns := strings.Cut(strings.TrimSpace(line), "=")
	if before = strings.TrimSpace(text.Retype(before)); !assigns || strings.HasPrefix(before, "#") {
		return strings.TrimFunc(line, isBlank)
	}
	if _, pasted := text.FindLookalike(value); pasted {
		if _, err := os.Lstat(strings.TrimSpace(value)); err != nil {
			value = retypeValue(value)
		}
	}
	return before + "=" + value
}

func isBlank(r rune) bool {
	typed, _ := text.Typed(r)
	return strings.TrimSpace(typed) == ""
}

var straightQuoted = regexp.MustCompile(`^(?:"(?:[^"\\]|\\.)*"|'[^']*')`)

// retypeValue keeps dashes and inner quotes, which a name or a password may well have.
func retypeValue(value string) string {
	trimmed := strings.TrimFunc(value, isBlank)
	if quoted := straightQuoted.FindString(trimmed); quoted != "" {
		return quoted + text.Retype(trimmed[len(quoted):])
	}
	var plain strings.Builder
	quote := "" // that the value starts with
	for i, r := range trimmed {
		typed, _ := text.Typed(r)
		if i == 0 && (typed == `"` || typed == "'") {
			quote = typed
		}
		switch {
		case i == 0 && r == '#': // a comment
			return value
		case isBlank(r), typed == quote:
			plain.WriteString(strings.ReplaceAll(typed, "\n", " "))
		default:
			plain.WriteRune(r)
		}
	}
	return plain.String()
}

// newUnquoter returns a function that drops a value's quotes and any comment after it.
func newUnquoter() func(value string) (string, bool) {
	quoted := regexp.MustCompile(`^(?:"((?:[^"\\]|\\.)*)"|'([^']*)'|([^"'].*?)??)(?:\s+#.*)?$`)
	escapes := strings.NewReplacer(`\\`, `\`, `\"`, `"`)
	return func(value string) (string, bool) {
		parts := quoted.FindStringSubmatch(value)
		if parts == nil {
			return "", false
		}
		return escapes.Replace(parts[1]) + parts[2] + strings.TrimSpace(parts[3]), true
	}
}

// With returns the file's text with those variables set, and all else as it was.
func (f EnvFile) With(values map[string]string) ([]byte, error) {
	var text []byte
	for _, line := range f.lines {
		if _, replaced := values[line.name]; !replaced {
			text = fmt.Appendln(text, line.text)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if strings.ContainsFunc(values[name], unicode.IsControl) {
			return nil, fmt.Errorf("the value of %s has a line break or a control character: give it on one line", name)
		}
		text = fmt.Appendf(text, "%s=\"%s\"\n", name, strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(values[name]))
	}
	return text, nil
}
