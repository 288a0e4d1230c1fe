package guide_test

import (
	"flag"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mudler/edgevpn/internal/lab"
)

var update = flag.Bool("update", false, "write what the commands print into the pages")

const docs = "../../docs/"

// A reader follows pages, with a terminal on each host that they name.
type reader struct {
	t         *testing.T
	lab       *lab.Lab
	terminals map[string]terminal
	ids       map[string]string // from the peer IDs in the pages to those of this run
	fixed     []string          // words that output must repeat exactly
}

type terminal struct {
	host  *lab.Host
	home  string
	enter []string
}

func newReader(t *testing.T) *reader {
	t.Helper()
	t.Parallel()
	return &reader{t: t, lab: lab.New(t, lab.Large), terminals: map[string]terminal{}, ids: map[string]string{}}
}

// machine adds a host that runs systemd.
func (r *reader) machine(name string, n *lab.Net) *lab.Host {
	m := r.lab.Host(name, n, lab.IPv4Only).Boot()
	r.terminals[name] = terminal{m.Host, filepath.Join(m.Root, "root"), append(m.Enter(), "PATH=/root:/usr/bin:/usr/sbin", "HOME=/root", "EDGEVPNDHT=false")}
	return m.Host
}

// container adds a host that does not.
func (r *reader) container(name string, n *lab.Net) *lab.Host {
	h := r.lab.Host(name, n, lab.IPv4Only)
	r.terminals[name] = terminal{h, h.Dir, []string{"env"}}
	return h
}

// follow does what the pages say, in order.
func (r *reader) follow(pages ...string) {
	r.t.Helper()
	for _, page := range pages {
		lines := strings.Split(r.read(docs+page), "\n")
		var rewritten []string
		done := 0
		for _, s := range steps(r.t, lines) {
			if s.file != "" {
				r.fixed = append(r.fixed, addresses.FindAllString(s.shown, -1)...)
				r.write(filepath.Join(r.terminal(s.host).home, s.file), s.shown)
				continue
			}
			s.command = r.translate(s.command)
			transcript := strings.TrimRight(s.host+"$ "+s.command+"\n"+r.run(page, s), "\n")
			rewritten, done = append(append(rewritten, lines[done:s.first]...), transcript), s.end
		}
		if done == 0 {
			r.t.Errorf("%s has no command to run", page)
		} else if *update {
			r.write(docs+page, strings.Join(append(rewritten, lines[done:]...), "\n"))
		}
	}
}

var (
	addresses = regexp.MustCompile(`\b\d+(\.\d+){3}(/\d+)?`)
	scp       = regexp.MustCompile(`^scp (\S+) (\w+):$`)
	// A person is slower than the network. These only ask, so they are repeated until it has caught up.
	asks = regexp.MustCompile(`^(sudo )?(curl|dig|ping|edgevpn (status|ping|netcheck|health|members( --all)?$|ledger get|policy check|\w+ list))`)
)

// run types a command, and returns what it printed. It must succeed, unless its comment says that it fails.
func (r *reader) run(page string, s step) string {
	r.t.Helper()
	at := r.terminal(s.host)
	if m := scp.FindStringSubmatch(s.command); m != nil { // the lab has no SSH server
		r.write(filepath.Join(r.terminal(m[2]).home, m[1]), r.read(filepath.Join(at.home, m[1])))
		return ""
	}
	r.fixed = append(r.fixed, addresses.FindAllString(s.command, -1)...)
	command, background := strings.CutSuffix(s.command, " &")
	args := slices.Concat(at.enter[1:], []string{"bash", "-o", "pipefail", "-c", `exec 2>&1; sudo() { "$@"; }; ` + command})
	if background && at.home == at.host.Dir {
		at.host.Spawn(at.enter[0], args...)
		return ""
	} else if background {
		// Left to the machine's systemd. It cannot halt while a process outside it has yet to reap one inside.
		args[len(args)-1] = "exec >/dev/null; " + args[len(args)-1] + " &"
	}
	for start := time.Now(); ; {
		result := at.host.Try(at.enter[0], args...)
		ended := result.OK() != strings.Contains(command, "# fails")
		r.learn(s.shown, result.Stdout)
		same := shape(result.Stdout, r.fixed) == shape(r.translate(s.shown), r.fixed)
		last := !asks.MatchString(command) || time.Since(start) > lab.Patience
		if ended && (same || *update && (last || time.Since(start) > 3*time.Second)) {
			return result.Stdout
		} else if last {
			r.t.Errorf("%s:%d: %s$ %s\nThe page shows:\n%s\nThe lab gave %v", page, s.first+1, s.host, command, s.shown, result)
			if !*update {
				r.t.FailNow()
			}
			return s.shown
		}
	}
}

// learn notes which peer ID of this run stands for one that a page shows alone for the first time.
func (r *reader) learn(shown, printed string) {
	theirs, ours := slices.Compact(peerID.FindAllString(shown, -1)), slices.Compact(peerID.FindAllString(printed, -1))
	if len(theirs) == 1 && len(ours) == 1 && r.ids[theirs[0]] == "" && (*update || !slices.Contains(r.fixed, ours[0])) {
		r.ids[theirs[0]] = ours[0]
		r.fixed = append(r.fixed, ours[0])
	}
}

func (r *reader) translate(text string) string {
	for theirs, ours := range r.ids {
		text = strings.ReplaceAll(text, theirs, ours)
	}
	return text
}

func (r *reader) terminal(host string) terminal {
	r.t.Helper()
	at, ok := r.terminals[host]
	if !ok {
		r.t.Fatalf("this lab has no host %q", host)
	}
	return at
}

func (r *reader) read(path string) string {
	r.t.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		r.t.Fatal(err)
	}
	return string(content)
}

func (r *reader) write(path, content string) {
	r.t.Helper()
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		r.t.Fatal(err)
	}
}
