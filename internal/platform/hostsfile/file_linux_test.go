package hostsfile

import (
	"bytes"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

var (
	nas    = Entry{Addr: netip.MustParseAddr("10.1.0.2"), Name: "nas.edgevpn.internal"}
	laptop = Entry{Addr: netip.MustParseAddr("fd00::3"), Name: "laptop.edgevpn.internal"}
)

// sample is a hosts file of the test's own.
type sample struct {
	t    *testing.T
	path string
}

func newSample(t *testing.T, text string) sample {
	t.Parallel()
	s := sample{t, filepath.Join(t.TempDir(), "hosts")}
	s.replace(text)
	return s
}

// replace puts a new file in the old one's place, as editors do.
func (s sample) replace(text string) {
	if err := errors.Join(os.WriteFile(s.path+".new", []byte(text), 0o644), os.Rename(s.path+".new", s.path)); err != nil {
		s.t.Fatal(err)
	}
}

func (s sample) text() string {
	text, err := os.ReadFile(s.path)
	if err != nil {
		s.t.Fatal(err)
	}
	return string(text)
}

func (s sample) open() *File {
	f := New(s.path, "title")
	s.t.Cleanup(f.Close)
	return f
}

// set requires the file to hold just these names afterwards, in any order.
func (s sample) set(f *File, entries []Entry, names ...string) {
	s.t.Helper()
	if err := f.Set(entries); err != nil {
		s.t.Fatal(err)
	}
	text := s.text()
	for _, name := range names {
		if !strings.Contains(text, " "+name+" ") {
			s.t.Fatalf("%s is not in\n%s", name, text)
		}
	}
	if strings.Count(text, ".internal") != len(names) {
		s.t.Fatalf("want just %v in\n%s", names, text)
	}
}

func TestTheFileIsLeftAsItWasFound(t *testing.T) {
	for name, text := range map[string]string{
		"empty": "", "plain": "127.0.0.1 localhost\n\n", "no final newline": "127.0.0.1\tlocalhost",
		"from Windows": "\ufeff127.0.0.1 localhost \r\n# caf\xe9\r\n", "a comment like ours": "10.0.0.1 vpn # edgevpn gateway!\n",
	} {
		t.Run(name, func(t *testing.T) {
			s := newSample(t, text)
			f := s.open()
			s.set(f, []Entry{nas, laptop}, nas.Name, laptop.Name)
			if got := s.text(); !strings.HasPrefix(got, text) || !strings.Contains("\n"+got, "\n# title") {
				t.Errorf("the user's lines do not come first, and apart:\n%s", got)
			}
			s.set(f, []Entry{laptop}, laptop.Name)
			if s.set(f, nil); s.text() != text {
				t.Errorf("it was %q, and is %q", text, s.text())
			}
		})
	}
}

func TestOthersEditsStayAndOurLinesComeBack(t *testing.T) {
	s := newSample(t, "127.0.0.1 localhost\n")
	f := s.open()
	s.set(f, []Entry{nas}, nas.Name)
	s.replace("::1 localhost\n")
	s.set(f, []Entry{nas}, nas.Name)
	s.replace(strings.Replace(strings.ReplaceAll(s.text(), "\n", "\r\n"), "10.1.0.2", "10.0.0.5 amid\n10.1.0.2", 1) + "10.0.0.6 behind\n")
	s.set(f, []Entry{nas}, nas.Name)
	if s.set(f, nil); s.text() != "::1 localhost\r\n10.0.0.5 amid\n10.0.0.6 behind\n" {
		t.Errorf("the file is %q", s.text())
	}
}

func TestOnlyTheLinesOfTheDeadAreSwept(t *testing.T) {
	s := newSample(t, "")
	first, second := s.open(), s.open()
	s.set(first, []Entry{nas}, nas.Name)
	s.set(second, []Entry{laptop}, nas.Name, laptop.Name)
	s.set(s.open(), nil, nas.Name, laptop.Name)
	first.Close()
	s.set(s.open(), nil, laptop.Name)
}

func TestAMissingFileIsNotMade(t *testing.T) {
	path := filepath.Join(t.TempDir(), "hosts")
	err := New(path, "title").Set([]Entry{nas})
	if _, found := os.Stat(path); !errors.Is(err, ErrNotOurs) || found == nil {
		t.Errorf("got %v", err)
	}
}

func TestAShortNameGivesWayToTheUsersLines(t *testing.T) {
	entries := []Entry{{Addr: nas.Addr, Name: "nas", Short: true}, {Addr: nas.Addr, Name: "db", Short: true}, {Addr: nas.Addr, Name: "bank.example", Short: true}}
	_, got, _ := bytes.Cut(run(7).block("title", entries, []byte("192.168.1.9\tnas.lan NAS\r\n# 192.168.1.8 db\n")), []byte("\n"))
	if want := "10.1.0.2 db # edgevpn 00000007\n"; string(got) != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func FuzzANameStaysOneWordOfOurOwnLine(f *testing.F) {
	for _, name := range []string{nas.Name, "localhost", "*.a.example", "a.example bank.example", "a.example\n0.0.0.0 b.example", "a.example#"} {
		f.Add([]byte("::1 localhost\n"), name)
	}
	f.Fuzz(func(t *testing.T, text []byte, name string) {
		user, _ := split(text)
		block := run(7).block("title", []Entry{{Addr: nas.Addr, Name: name}}, nil)
		if _, line, _ := bytes.Cut(block, []byte("\n")); block != nil && (len(bytes.Fields(line)) != 5 || !strings.Contains(name, ".") || strings.ContainsAny(name, "*#")) {
			t.Errorf("%q became %q", name, line)
		}
		again, blocks := split(join(user, map[run][]byte{7: block}))
		if !bytes.Equal(bytes.TrimSuffix(again, []byte("\n")), bytes.TrimSuffix(user, []byte("\n"))) || !bytes.Equal(blocks[7], block) {
			t.Errorf("%q and %q came back as %q and %q", user, block, again, blocks[7])
		}
	})
}
