// Package legacy upgrades networks of EdgeVPN 0.35 in the lab. The old nodes
// are played by the program in edgevpn035.
package legacy

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"

	"github.com/mudler/edgevpn/internal/lab"
)

func TestMain(m *testing.M) { lab.Main(m, "./test/legacy/edgevpn035") }

const pingInterval = 50 * time.Millisecond

var peerIDs = regexp.MustCompile(`12D3\w+`)

// machine is a host that runs either program in turn.
type machine struct {
	*lab.Host
	t       testing.TB
	address netip.Addr
	keyFile string // empty for a new identity at each start of 0.35

	running *lab.Daemon
	old     bool
}

func newMachine(t testing.TB, l *lab.Lab, network *lab.Net, number int) *machine {
	return &machine{Host: l.Host(fmt.Sprint("m", number), network), t: t, address: netip.AddrFrom4([4]byte{10, 1, 0, byte(number)})}
}

// cacheKey gives the machine what 0.35 leaves with --privkey-cache.
func (m *machine) cacheKey() {
	key, _, err := crypto.GenerateEd25519Key(nil)
	if err != nil {
		m.t.Fatal(err)
	}
	stored, _ := crypto.MarshalPrivateKey(key)
	m.keyFile = m.WriteFile("privkey", string(stored))
}

func (m *machine) stop() {
	if m.running != nil {
		m.running.Stop()
	}
}

// runOld starts, or steps back to, 0.35.
func (m *machine) runOld(mode string, args ...string) *machine {
	m.t.Helper()
	m.stop()
	m.running, m.old = m.Daemon(append(args, "-address", m.address.String(), "-ownership", mode, "-key", m.keyFile)...), true
	m.running.Binary = "edgevpn035"
	m.running.Launch().WaitLog("running at", lab.Patience)
	return m
}

// runNew swaps the binary, and keeps the variables of 0.35's unit.
func (m *machine) runNew(mode string, args ...string) *machine {
	m.t.Helper()
	m.stop()
	m.running, m.old = m.Daemon(args...), false
	m.running.Env = []string{"ADDRESS=" + m.address.String() + "/24", "EDGEVPNOWNERSHIP=" + mode}
	if m.keyFile != "" {
		m.running.Env = append(m.running.Env, "EDGEVPNPRIVKEYCACHE=true", "EDGEVPNPRIVKEYCACHEDIR="+filepath.Dir(m.keyFile))
	}
	m.running.Start()
	return m
}

// multiaddr returns where a machine that runs 0.35 can be dialled.
func (m *machine) multiaddr() string {
	return "/ip4/" + m.IPv4().String() + regexp.MustCompile(`running at (\S+)`).FindStringSubmatch(m.running.Log())[1]
}

func (m *machine) id() string {
	if m.old {
		return filepath.Base(m.multiaddr())
	}
	return m.running.ID()
}

// waitMesh waits until each machine answers every other.
func waitMesh(machines ...*machine) {
	for i, from := range machines {
		from.t.Helper()
		for _, to := range machines[:i] {
			from.WaitPing(to.address, lab.Patience)
		}
	}
}

// rollout is that part of the status.
type rollout struct {
	Safe     bool                  `json:"safe_to_enforce"`
	InTheWay []struct{ ID string } `json:"in_the_way"`
}

func rolloutOf(s lab.Status) rollout {
	var document struct{ Rollout rollout }
	_ = json.Unmarshal([]byte(s.JSON), &document) // the lab has parsed it once
	return document.Rollout
}

func wantWords(t testing.TB, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Errorf("no %q in:\n%s", word, text)
		}
	}
}
