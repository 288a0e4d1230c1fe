//go:build soak

// Package soak keeps ten daemons running through faults and a stream of
// visitors, and checks that they lose nothing and do not grow.
package soak

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/mudler/edgevpn/internal/lab"
)

var (
	length   = flag.Duration("length", time.Hour, "how long the test runs")
	step     = flag.Duration("step", time.Hour/500, "the time between two visitors")
	seed     = flag.Uint64("seed", 1, "chooses the faults")
	profiles = flag.String("profile", "", "an absolute directory for heap and goroutine profiles, taken every ten rounds")
)

func TestMain(m *testing.M) { lab.Main(m) }

const (
	members = 10
	// The first few members are never killed, so that whatever they leak adds
	// up. The very first is the bootstrap peer, and suffers no fault at all.
	steady = 4

	// A round is a fault of up to longestFault steps, its end, and a check.
	stepsPerRound, longestFault = 5, 3

	// patience is long, since a busy moment should not end an hour's run.
	patience = 2 * time.Minute
)

// member is one of the ten.
type member struct {
	*lab.Daemon
	edge    *lab.Host // on the Internet: its own host, or its router
	router  *lab.Router
	faulted bool
	samples []sample
}

// network is a run in progress.
type network struct {
	*lab.Lab
	t       *testing.T
	rand    *rand.Rand
	binary  string
	members []*member
	streams []*stream

	seats           []*lab.Daemon // where visitors run
	visitors, moves int
	notes           notes
}

func TestSoak(t *testing.T) {
	n := &network{Lab: lab.New(t, lab.Large), t: t, rand: rand.New(rand.NewPCG(*seed, 0)), binary: buildWithShortTimers(t)}
	n.start()
	rounds, began := max(int(*length/(stepsPerRound**step)), 1), time.Now()
	pace := time.NewTicker(*step)
	defer pace.Stop()
	for round := range rounds {
		what, end := n.fault(round)
		lasts := 1 + n.rand.IntN(longestFault)
		for i := range stepsPerRound {
			if i == lasts {
				end()
			}
			n.visit()
			if i < stepsPerRound-1 {
				n.writeEverywhere()
				<-pace.C
			}
		}
		took := n.checkNotes()
		n.checkStreams()
		n.measure(round)
		t.Logf("%v, round %d of %d: %s for %v; agreed after %v; node0 has %v", time.Since(began).Round(time.Second), round+1, rounds,
			what, time.Duration(lasts)**step, took.Round(time.Millisecond), n.members[0].samples[round])
		<-pace.C
	}
	var rekeys uint64
	for _, m := range n.members[:steady] {
		rekeys += m.Status().Counters["tunnel_rekeys"]
	}
	if rekeys == 0 {
		t.Error("no session changed its keys")
	}
	t.Logf("%d visitors, %d acknowledged writes, %d MB compared, %d rekeys by the steady members",
		n.visitors, n.notes.acknowledged, n.finishStreams()>>20, rekeys)
	n.checkLevels(time.Since(began))
}

// buildWithShortTimers returns an edgevpn that keeps the dead for a minute, not for a day.
func buildWithShortTimers(t *testing.T) string {
	binary := filepath.Join(t.TempDir(), "edgevpn")
	build := exec.CommandContext(t.Context(), "go", "build", "-pgo=off", "-buildvcs=false", "-ldflags=-w", "-tags=shorttimers", "-o", binary, "../../cmd/edgevpn")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %v\n%s", build, err, out)
	}
	return binary
}

func (n *network) daemon(h *lab.Host, args ...string) *lab.Daemon {
	d := h.Daemon(append(args, "--ownership-ttl=10s", "--rekey-interval=15s", "--debug")...)
	if d.Binary = n.binary; len(n.members) > 0 {
		d.Args = append(d.Args, n.members[0].Bootstrap())
	}
	return d
}

// start builds the network: seven public members, and three behind NATs of which one is symmetric.
func (n *network) start() {
	nats := map[int]lab.NATKind{3: lab.Ordinary, 8: lab.Ordinary, 9: lab.Symmetric}
	var daemons []*lab.Daemon
	for i := range members {
		m, name := &member{}, fmt.Sprint("node", i)
		var host *lab.Host
		if kind, hidden := nats[i]; hidden {
			m.router = n.NAT(n.Internet(), kind)
			host, m.edge = n.Host(name, m.router.LAN), m.router.Host
		} else {
			host = n.Host(name, n.Internet())
			m.edge = host
		}
		m.Daemon = n.daemon(host, fmt.Sprintf("--address=10.1.0.%d/16", i+1)).Start()
		n.members, daemons = append(n.members, m), append(daemons, m.Daemon)
	}
	n.WaitSettled(patience, daemons...)
	for i, m := range n.members {
		n.startStream(m, n.members[(i+1)%members])
	}
	for i, net := range []*lab.Net{n.Internet(), n.NAT(n.Internet(), lab.Ordinary).LAN} {
		n.seats = append(n.seats, n.daemon(n.Host(fmt.Sprint("seat", i), net), "--subnet=10.1.0.0/16"))
	}
}

func (n *network) must(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatal(err)
	}
}
