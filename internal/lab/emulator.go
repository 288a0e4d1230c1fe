package lab

import (
	"cmp"
	"errors"
	"math/rand/v2"
	"os"
	"sync"
	"time"

	pool "github.com/libp2p/go-buffer-pool"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const (
	defaultQueue = 20 * time.Millisecond
	// longestBatch is how much of the link's time the packets may take that
	// arrive together, as they do from a card that coalesces its interrupts.
	longestBatch = time.Millisecond
	// maxInFlight bounds the batches on their way. Past it they wait in the device's ring, of tapRing.
	maxInFlight, tapRing = 1 << 16, 1 << 13
)

// Conditions describe each direction of an emulated link. The zero value is a perfect link.
type Conditions struct {
	// Rate is in bits a second, Ethernet headers included.
	Rate int64
	// Queue is the longest that a packet waits for the rate. One that would wait longer is dropped. The default is 20 ms.
	Queue time.Duration
	// Delay is half of what the link adds to a round trip.
	Delay time.Duration
	// Loss is the share of the packets that vanish, and Reorder that of those which come ReorderBy late.
	Loss, Reorder float64
	ReorderBy     time.Duration
	// Seed decides which they are.
	Seed uint64
}

// Fates counts the packets that a host has sent into an emulated link, at their size on a wire.
type Fates struct{ OnTime, Late, Lost, Overflowed int }

// Emulated has the host's links pass through the test process, so that Emulate can be called on them.
// The kernel's own emulator, netem, is missing from many kernels.
func Emulated(h *Host) { h.emulated = true }

// Emulate sets the conditions of a link of an Emulated host.
func (k *Link) Emulate(c Conditions) {
	k.host.lab.t.Helper()
	if k.wires == nil {
		k.host.lab.t.Fatalf("lab: make the host %s with the option Emulated", k.host.Name)
	}
	for i, w := range k.wires {
		w.set(c, uint64(i))
	}
}

// Fates returns what has become of the host's packets since Emulate. The other
// direction is left out, since the switch sends frames of its own at any moment.
func (k *Link) Fates() Fates {
	w := k.wires[0]
	w.mu.Lock()
	defer w.mu.Unlock()
	return Fates{w.fates[onTime], w.fates[late], w.fates[lost], w.fates[overflowed]}
}

// Queued returns how long a packet and its answer would now wait for an emulated link's rate.
func (k *Link) Queued() (sum time.Duration) {
	for _, w := range k.wires {
		w.mu.Lock()
		sum += max(time.Until(w.freeAt), 0)
		w.mu.Unlock()
	}
	return sum
}

// addTaps makes the link's two ends as TAP devices, and carries frames between them until the test ends.
func (k *Link) addTaps() {
	l := k.host.lab
	l.t.Helper()
	var carriers sync.WaitGroup
	l.t.Cleanup(carriers.Wait)
	open := func(h *Host, name string) (tap *os.File) {
		h.must("add "+name, func() (err error) {
			tap, err = openTap(name)
			return err
		})
		l.t.Cleanup(func() { _ = tap.Close() })
		h.withLink(name, func(link netlink.Link) error {
			return errors.Join(netlink.LinkSetMTU(link, k.net.mtu), netlink.LinkSetTxQLen(link, tapRing))
		})
		return tap
	}
	ends := []*os.File{open(k.host, k.Name), open(k.net.bridge, k.port)}
	k.net.bridge.Run("ip", "link", "set", k.port, "master", bridgeName, "up")
	for i, from := range ends {
		w := new(wire)
		w.set(Conditions{}, 0)
		k.wires = append(k.wires, w)
		carriers.Go(func() { w.carry(from, ends[1-i]) })
	}
}

func openTap(name string) (*os.File, error) {
	request, err := unix.NewIfreq(name)
	if err != nil {
		return nil, err
	}
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI | unix.IFF_VNET_HDR)
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	const tcp, udp = unix.TUN_F_CSUM | unix.TUN_F_TSO4 | unix.TUN_F_TSO6, unix.TUN_F_USO4 | unix.TUN_F_USO6
	err = unix.IoctlIfreq(fd, unix.TUNSETIFF, request)
	if err == nil && unix.IoctlSetInt(fd, unix.TUNSETOFFLOAD, tcp|udp) != nil { // before Linux 6.2
		err = unix.IoctlSetInt(fd, unix.TUNSETOFFLOAD, tcp)
	}
	if err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	return os.NewFile(uintptr(fd), name), nil
}

type fate int

const (
	onTime fate = iota
	late
	lost
	overflowed
	fateCount
)

// wire is one direction of an emulated link.
type wire struct {
	mu sync.Mutex // guards the fields below
	Conditions
	random *rand.Rand
	freeAt time.Time // when the last packet in the queue has been sent
	fates  [fateCount]int
}

// batch is packets that follow each other and share a fate.
type batch struct {
	fate       fate
	first, end int // their places in the frame
	due        time.Time
	data       []byte
}

func (w *wire) set(c Conditions, direction uint64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	c.Queue = cmp.Or(c.Queue, defaultQueue)
	w.Conditions, w.random, w.fates = c, rand.New(rand.NewPCG(c.Seed, direction)), [fateCount]int{}
}

// carry runs until from is closed.
func (w *wire) carry(from, to *os.File) {
	var deliverers sync.WaitGroup
	defer deliverers.Wait()
	var inFlight [late + 1]chan batch // each in the order of its due times
	for i := range inFlight {
		inFlight[i] = make(chan batch, maxInFlight)
		defer close(inFlight[i])
		deliverers.Go(func() {
			for b := range inFlight[i] {
				time.Sleep(time.Until(b.due))
				_, _ = to.Write(b.data) // an interface that is down takes nothing
				pool.Put(b.data)
			}
		})
	}
	buffer := make([]byte, 2*largestMTU)
	var batches []batch
	for {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		f := parseFrame(buffer[:n])
		batches = w.schedule(batches[:0], f, time.Now())
		for _, b := range batches {
			if b.fate <= late {
				b.data = f.cut(pool.Get(f.headers + (b.end-b.first)*f.stride)[:0], b.first, b.end)
				inFlight[b.fate] <- b
			}
		}
	}
}

// schedule decides the fate of each packet in a frame.
func (w *wire) schedule(batches []batch, f frame, now time.Time) []batch {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.freeAt.Before(now) {
		w.freeAt = now
	}
	var began time.Time // the last batch
	for i := range f.packets() {
		start := w.freeAt
		fate := w.send(f.wireSize(i), now)
		w.fates[fate]++
		if i == 0 || batches[len(batches)-1].fate != fate || w.freeAt.Sub(began) > longestBatch {
			batches, began = append(batches, batch{fate: fate, first: i}), start
		}
		b := &batches[len(batches)-1]
		if b.end, b.due = i+1, w.freeAt.Add(w.Delay); fate == late {
			b.due = b.due.Add(w.ReorderBy)
		}
	}
	return batches
}

func (w *wire) send(size int, now time.Time) fate {
	if w.freeAt.Sub(now) > w.Queue {
		return overflowed
	}
	if w.Rate > 0 {
		w.freeAt = w.freeAt.Add(time.Duration(8 * int64(size) * int64(time.Second) / w.Rate))
	}
	switch lot := w.random.Float64(); {
	case lot < w.Loss:
		return lost
	case lot < w.Loss+w.Reorder:
		return late
	default:
		return onTime
	}
}
