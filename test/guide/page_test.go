package guide_test

import (
	"regexp"
	"slices"
	"strings"
	"testing"
)

// A step is something that a page tells its reader to do on a host: to type a
// command, which prints shown, or to save shown as a file.
type step struct {
	host, command, file string
	shown               string
	first, end          int // the page's lines that it takes
}

var (
	prompt    = regexp.MustCompile(`^([a-z0-9]+)\$ (.+)`)
	fileFence = regexp.MustCompile("^```[a-z]+ ([a-z0-9]+):(\\S+)$")
)

// steps reads the blocks that open with ```console, or with ```TYPE HOST:FILE.
func steps(t *testing.T, lines []string) (all []step) {
	t.Helper()
	var console, file bool
	for i, line := range lines {
		typed, saved := prompt.FindStringSubmatch(line), fileFence.FindStringSubmatch(line)
		switch {
		case strings.HasPrefix(line, "```"):
			if console, file = line == "```console", saved != nil; file {
				all = append(all, step{host: saved[1], file: saved[2], first: i, end: i + 1})
			}
		case console && typed != nil:
			all = append(all, step{host: typed[1], command: typed[2], first: i, end: i + 1})
		case console || file:
			if len(all) == 0 || all[len(all)-1].end != i {
				t.Fatalf("line %d: a console block starts with HOST$ COMMAND", i+1)
			}
			all[len(all)-1].shown += line + "\n"
			all[len(all)-1].end++
		}
	}
	return all
}

var (
	peerID = regexp.MustCompile(`12D3KooW\w{44}`)
	// What differs from run to run: the recovery secret, the network's domain, amounts, and words with a digit or in hexadecimal.
	varying = regexp.MustCompile(`(?i:secret: \S+)|\S+\.[a-z2-7]{16}\.internal\S*|[\d.]+ [kKM]?B\b|[^\s,()]*\d[^\s,()]*|\b[a-f]{8,}\b`)
)

// shape reduces output to what every run has in common. A word in fixed stays as it is.
func shape(output string, fixed []string) string {
	return strings.Join(strings.Fields(varying.ReplaceAllStringFunc(output, func(word string) string {
		if slices.Contains(fixed, word) {
			return word
		}
		return "#"
	})), " ")
}

func TestShapeKeepsWhatARunMustRepeat(t *testing.T) {
	fixed := []string{"192.168.1.0/24"}
	const shown = "192.168.1.0/24  nas  in-use  0.4 ms  84 B"
	for printed, same := range map[string]bool{
		"192.168.1.0/24 nas in-use 12 ms 1.2 kB":   true,
		"192.168.2.0/24 nas in-use 0.4 ms 84 B":    false,
		"192.168.1.0/24 nas available 0.4 ms 84 B": false,
		"": false,
	} {
		if got := shape(printed, fixed) == shape(shown, fixed); got != same {
			t.Errorf("%q matches: %v, want %v", printed, got, same)
		}
	}
}
