package zonefile

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/mudler/edgevpn/pkg/services/zones/zone"
)

// sampleLines returns the types and data in a file.
func sampleLines(t testing.TB, name string) []string {
	file, err := os.ReadFile(filepath.Join("testdata", name))
	if err != nil {
		t.Fatal(err)
	}
	return strings.Split(strings.TrimSpace(string(file)), "\n")
}

// named puts a line under a name of its own, which even an NSEC3 record can have.
func named(i int, line string) string { return fmt.Sprintf("%08d 60 IN %s\n", i, line) }

// readByBIND returns the data that BIND makes of each line that it takes, by the line's index.
func readByBIND(t *testing.T, lines []string) map[int][]byte {
	const head, headLines = "@ 60 SOA ns. mail. 1 1 1 1 1\n@ 60 NS ns.\n", 2
	source, compiled := filepath.Join(t.TempDir(), "text"), filepath.Join(t.TempDir(), "raw")
	refusal, refused := regexp.MustCompile(`text:(\d+): (warning|old style|.*expired)?`), map[int]bool{}
	for {
		file := []byte(head)
		for i, line := range lines {
			if refused[i] {
				file = append(file, '\n')
			} else {
				file = append(file, named(i, line)...)
			}
		}
		if err := os.WriteFile(source, file, 0o600); err != nil {
			t.Fatal(err)
		}
		out, err := exec.CommandContext(t.Context(), "named-compilezone", "-i", "none", "-k", "ignore", "-m", "ignore", "-n", "ignore", "-r", "ignore",
			"-F", "raw=0", "-o", compiled, origin, source).CombinedOutput()
		if err == nil {
			return readRawZone(t, compiled)
		}
		before := len(refused)
		for _, match := range refusal.FindAllStringSubmatch(string(out), -1) {
			if number, _ := strconv.Atoi(match[1]); match[2] == "" && !refused[number-headLines-1] {
				refused[number-headLines-1] = true
			}
		}
		if len(refused) == before {
			t.Fatalf("named-compilezone, of bind9-utils: %v: %.2000s", err, out)
		}
	}
}

// readRawZone reads BIND's own format: a header, and for each set its length,
// 14 bytes that do not matter here, and its name and records with their lengths.
func readRawZone(t *testing.T, path string) map[int][]byte {
	raw, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	read := map[int][]byte{}
	for raw = raw[12:]; len(raw) > 0; raw = raw[binary.BigEndian.Uint32(raw):] {
		set := raw[18:binary.BigEndian.Uint32(raw)]
		if i, err := strconv.Atoi(string(set[3:11])); err == nil {
			read[i] = set[2+binary.BigEndian.Uint16(set)+2:]
		}
	}
	return read
}

// readByUs returns a line's record, and its data as a message carries it.
func readByUs(t *testing.T, i int, line string) (dns.RR, []byte, error) {
	records, err := Parse([]byte(named(i, line)), origin)
	if err != nil {
		return nil, nil, err
	}
	data, err := zone.Pack(records[0].RR)
	if err != nil {
		t.Fatalf("%s: %v", line, err)
	}
	return records[0].RR, data, nil
}

// agreeWithBIND requires that BIND makes the same of each line that we take, and of our export of it.
func agreeWithBIND(t *testing.T, lines []string) (refused []string) {
	theirs := readByBIND(t, lines)
	var exported []string
	var want [][]byte
	for i, line := range lines {
		rr, ours, err := readByUs(t, i, line)
		if data, taken := theirs[i]; err != nil {
			refused = append(refused, line)
		} else if !taken || !bytes.Equal(data, ours) {
			t.Errorf("%s is %x, and to BIND %x (taken: %v)", line, ours, data, taken)
		} else {
			exported, want = append(exported, dns.Type(rr.Header().Rrtype).String()+" "+Data(rr)), append(want, ours)
		}
	}
	theirs = readByBIND(t, exported)
	for i, line := range exported {
		_, ours, err := readByUs(t, i, line)
		if data, taken := theirs[i]; !taken || !bytes.Equal(data, want[i]) || err != nil || !bytes.Equal(ours, want[i]) {
			t.Errorf("%x is exported as %s, which is %x, %v, and to BIND %x", want[i], line, ours, err, data)
		}
	}
	return refused
}

func TestEveryTypeReadsAsInBIND(t *testing.T) {
	for _, line := range agreeWithBIND(t, sampleLines(t, "valid.txt")) {
		_, _, err := readByUs(t, 0, line)
		t.Errorf("%s: %v", line, err)
	}
}

func TestWhatBINDRefusesIsRefusedByName(t *testing.T) {
	lines := sampleLines(t, "invalid.txt")
	theirs := readByBIND(t, lines)
	for i, line := range lines {
		kind, _, _ := strings.Cut(line, " ")
		_, _, err := readByUs(t, i, line)
		if _, taken := theirs[i]; taken || err == nil || !strings.Contains(err.Error(), kind) {
			t.Errorf("%s: BIND takes it: %v; we say: %v", line, taken, err)
		}
	}
}

// BIND checks the generic form as it checks a transfer, which it gives up at the first record that fails.
func TestNoDataIsTakenThatBINDRefuses(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	var lines []string
	for i, line := range sampleLines(t, "valid.txt") {
		rr, good, err := readByUs(t, i, line)
		if err != nil || len(good) == 0 {
			continue
		}
		for round := range 40 {
			data, at := slices.Clone(good), random.IntN(min(len(good), 80))
			switch round % 5 {
			case 0:
				data = data[:at]
			case 1:
				data = slices.Insert(data, at+1, byte(random.IntN(3)))
			case 2:
				data[at] = byte(random.IntN(4))
			case 3:
				data[at] = byte(random.Uint32())
			default:
				data[at] ^= 1 << random.IntN(8)
			}
			lines = append(lines, fmt.Sprintf(`%s \# %d %x`, dns.Type(rr.Header().Rrtype), len(data), data))
		}
	}
	if refused := len(agreeWithBIND(t, lines)); refused < len(lines)/10 || refused > len(lines)*6/10 {
		t.Errorf("%d of %d are refused", refused, len(lines))
	}
}
