package bench

import (
	"crypto/ecdh"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"net/netip"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mudler/edgevpn/internal/lab"
)

const (
	// mtu is edgevpn's default, which the baselines are given too.
	mtu = 1408

	bareLink      = "bare link"
	wireGuardGo   = "wireguard-go"
	edgeVPN       = "EdgeVPN"
	otherBuild    = "other build"
	releasedBuild = lab.Release

	offloadsOff = "--offload=false"

	wireGuardDevice = "wg0"
	wireGuardPort   = 51820
)

// star is a hub and the spokes that reach it, over one contender's tunnel.
// Each contender has hosts of its own, or edgevpn could find a path through
// another's tunnel.
type star struct {
	name      string
	hub       *lab.Host
	spokes    []*lab.Host
	address   netip.Addr     // the hub's, as the spokes use it
	device    string         // the interface that has it
	processes []*lab.Process // those that carry the packets
	daemons   []*lab.Daemon  // the same, if they are edgevpn; the hub's first
	flags     []string       // of those daemons
}

func newStar(l *lab.Lab, n *lab.Net, name string, spokes int, flags []string) *star {
	prefix := fmt.Sprintf("%s%d-", strings.ToLower(name[:4]), spokes)
	s := &star{name: name, hub: l.Host(prefix+"hub", n), flags: flags}
	for i := range spokes {
		s.spokes = append(s.spokes, l.Host(prefix+strconv.Itoa(i), n))
	}
	return s
}

// contenders builds a star for each baseline of -against, then for -other, and
// last for this edgevpn. With offloadsOff among the flags, wireguard-go has none either.
func contenders(tb testing.TB, l *lab.Lab, network func() *lab.Net, spokes int, flags ...string) []*star {
	var stars []*star
	add := func(name string) *star {
		stars = append(stars, newStar(l, network(), name, spokes, flags))
		return stars[len(stars)-1]
	}
	for baseline := range strings.SplitSeq(*againstFlag, ",") {
		switch baseline {
		case "bare":
			add(bareLink).useBareLink()
		case "wireguard":
			add(wireGuardGo).startWireGuard(tb, l)
		case "release":
			add(releasedBuild).startEdgeVPN(l, l.Released())
		case "none":
		default:
			tb.Fatalf("-against: %q is not bare, wireguard, release or none", baseline)
		}
	}
	if *otherFlag != "" {
		add(otherBuild).startEdgeVPN(l, *otherFlag)
	}
	add(edgeVPN).startEdgeVPN(l, l.Binary())

	for _, s := range stars {
		if got := s.hub.Run("cat", "/sys/class/net/"+s.device+"/mtu"); got != strconv.Itoa(mtu) {
			tb.Fatalf("%s has an MTU of %s, and the others %d", s.name, got, mtu)
		}
	}
	return stars
}

func (s *star) hosts() []*lab.Host { return append([]*lab.Host{s.hub}, s.spokes...) }

// overlay returns the tunnel address of a star's nth host, the hub being 0.
func overlay(nth int) netip.Addr {
	return netip.AddrFrom4([4]byte{10, 1, byte((nth + 1) >> 8), byte(nth + 1)})
}

func overlayPrefix(nth int) string { return overlay(nth).String() + "/16" }

func (s *star) useBareLink() {
	for _, h := range s.hosts() {
		h.Link().SetMTU(mtu)
	}
	s.address, s.device = s.hub.IPv4(), s.hub.Link().Name
}

func (s *star) startEdgeVPN(l *lab.Lab, binary string) {
	s.address, s.device = overlay(0), "edgevpn0"
	token := l.NewToken()
	l.Uncache(binary)
	for i, h := range s.hosts() {
		d := h.Daemon(slices.Concat([]string{"--address", overlayPrefix(i)}, s.flags, strings.Fields(*daemonFlag))...)
		if *profileFlag != "" {
			d.Args = append(d.Args, "--debug")
		}
		if i > 0 {
			d.Args = append(d.Args, s.daemons[0].Bootstrap())
		}
		d.Binary, d.Token = binary, token
		d.Start()
		s.daemons, s.processes = append(s.daemons, d), append(s.processes, d.Process)
	}
	for _, spoke := range s.daemons[1:] {
		spoke.Host.WaitPing(s.address, lab.Patience)
		spoke.WaitPath(s.daemons[0], "direct", lab.Patience)
		s.daemons[0].WaitPath(spoke, "direct", lab.Patience)
	}
}

func (s *star) startWireGuard(tb testing.TB, l *lab.Lab) {
	s.address, s.device = overlay(0), wireGuardDevice
	hosts := s.hosts()
	keys := make([]*ecdh.PrivateKey, len(hosts))
	for i := range keys {
		var err error
		keys[i], err = ecdh.X25519().GenerateKey(rand.Reader)
		check(tb, err)
	}
	for i, h := range hosts {
		settings := fmt.Appendf(nil, "private_key=%x\nlisten_port=%d\n", keys[i].Bytes(), wireGuardPort)
		for j, peer := range hosts {
			if (i == 0) != (j == 0) {
				settings = fmt.Appendf(settings, "public_key=%x\nendpoint=%v\nallowed_ip=%v/32\n",
					keys[j].PublicKey().Bytes(), netip.AddrPortFrom(peer.IPv4(), wireGuardPort), overlay(j))
			}
		}
		s.processes = append(s.processes, spawnWireGuard(tb, h, slices.Contains(s.flags, offloadsOff)))
		configureWireGuard(tb, l, h, string(settings))
		h.Run("ip", "address", "add", overlayPrefix(i), "dev", wireGuardDevice)
		h.Run("ip", "link", "set", wireGuardDevice, "mtu", strconv.Itoa(mtu), "up")
	}
	for _, spoke := range s.spokes {
		spoke.WaitPing(s.address, lab.Patience)
	}
}

// spawnWireGuard can hand it a plain TUN device. That gives it one packet at a time, so it makes no trains either.
func spawnWireGuard(tb testing.TB, h *lab.Host, plain bool) *lab.Process {
	if !plain {
		return h.Spawn("wireguard", "--foreground", wireGuardDevice)
	}
	request, err := unix.NewIfreq(wireGuardDevice)
	check(tb, err)
	request.SetUint16(unix.IFF_TUN | unix.IFF_NO_PI)
	var fd int
	check(tb, h.Do(func() (err error) {
		if fd, err = unix.Open("/dev/net/tun", unix.O_RDWR, 0); err != nil { // to be inherited
			return err
		}
		return unix.IoctlIfreq(fd, unix.TUNSETIFF, request)
	}))
	defer func() { check(tb, unix.Close(fd)) }()
	return h.Spawn("env", fmt.Sprint("WG_TUN_FD=", fd), "wireguard", "--foreground", wireGuardDevice)
}

// configureWireGuard speaks wireguard-go's configuration protocol.
func configureWireGuard(tb testing.TB, l *lab.Lab, h *lab.Host, settings string) {
	var conn *net.UnixConn
	socket := &net.UnixAddr{Name: filepath.Join(h.Dir, "run/wireguard", wireGuardDevice+".sock")}
	l.Wait("wireguard-go's socket", lab.Patience, func() bool {
		var err error
		conn, err = net.DialUnix("unix", nil, socket)
		return err == nil
	})
	defer conn.Close()
	_, err := io.WriteString(conn, "set=1\n"+settings+"\n")
	check(tb, err)
	var errno int
	if _, err := fmt.Fscanf(conn, "errno=%d", &errno); err != nil || errno != 0 {
		tb.Fatalf("wireguard-go refused its settings: error %d, %v", errno, err)
	}
}

// cpu returns the processor time that the tunnel's processes have used.
func (s *star) cpu() (total time.Duration) {
	for _, p := range s.processes {
		total += p.CPU()
	}
	return total
}

// peakMemory returns the most that any of the processes has had resident, in MB.
func (s *star) peakMemory() float64 {
	var most int64
	for _, p := range s.processes {
		_, peak := p.Memory()
		most = max(most, peak)
	}
	return float64(most) / 1e6
}
