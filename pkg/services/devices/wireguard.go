package devices

import (
	"context"
	"encoding/hex"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"golang.zx2c4.com/wireguard/conn"
	wg "golang.zx2c4.com/wireguard/device"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/services/dns/server"
	"github.com/mudler/edgevpn/pkg/vpn"
	"github.com/mudler/edgevpn/pkg/vpn/packet"
)

const (
	// Sessions are looked at every sessionInterval, and after sessionPause if a device that seemed away is wanted.
	sessionInterval, sessionPause = 5 * time.Second, 100 * time.Millisecond
	// maxAwaiting is how many packets may wait for a device that is away. wireguard-go
	// would keep 16,384 for each, in 64 KB apiece.
	maxAwaiting = 16
)

// wireGuardPeer is a device as WireGuard knows it.
type wireGuardPeer struct {
	addresses []netip.Addr
	seen      netip.AddrPort
}

// presence says whether packets for a device can be sent at once.
type presence struct {
	key       types.WireGuardKey
	addresses []netip.Addr
	present   atomic.Bool
	awaiting  atomic.Int64
}

func (p *presence) set(present bool) {
	if p.present.Store(present); present {
		p.awaiting.Store(0)
	}
}

// wireGuard is wireguard-go, with the tunnel in place of an interface. It is a vpn.DevicePort.
type wireGuard struct {
	device *wg.Device
	link   *link
	dns    *dnsServer
	peers  atomic.Pointer[map[netip.Addr]*presence] // replaced, never changed
	wanted chan struct{}                            // a packet is for a device that seems away
	stop   func()
}

func newWireGuard(tunnel *vpn.VPN, key types.WireGuardKey, names server.Handler, log *zap.Logger) (_ *wireGuard, err error) {
	w := &wireGuard{wanted: make(chan struct{}, 1)}
	w.peers.Store(&map[netip.Addr]*presence{})
	w.link = newLink(tunnel.FromDevices, w.divert)
	if w.dns, err = newDNSServer(names, w); err != nil {
		return nil, err
	}
	// Strangers can cause its errors, so they are not for the usual log.
	w.device = wg.NewDevice(w.link, pacedBind{conn.NewDefaultBind(), w.link}, &wg.Logger{Verbosef: wg.DiscardLogf, Errorf: log.Sugar().Debugf})
	w.stop = wake.Go(context.Background(), w.followSessions)
	if err := w.device.SetPrivateKey(wg.NoisePrivateKey(key)); err != nil {
		w.close()
		return nil, err
	}
	return w, nil
}

// listen opens the first of the ports that it can, and returns which.
func (w *wireGuard) listen(ports []uint16, marked bool) (port uint16, err error) {
	for _, port = range ports {
		if err = w.device.IpcSet(fmt.Sprintf("listen_port=%d\n", port)); err == nil {
			err = w.device.Up()
		}
		if err == nil {
			break
		}
	}
	if err != nil {
		return 0, err
	}
	if marked { // a process that may not set marks may not set routes either
		_ = w.device.BindSetMark(platform.BypassMark)
	}
	for key, value := range w.settings {
		if key == "listen_port" {
			number, err := strconv.ParseUint(value, 10, 16)
			return uint16(number), err
		}
	}
	return port, nil
}

// settings yields the lines of wireguard-go's configuration protocol. They hold the private key.
func (w *wireGuard) settings(yield func(key, value string) bool) {
	text, _ := w.device.IpcGet() // it fails only if a writer does
	for line := range strings.Lines(text) {
		if key, value, _ := strings.Cut(strings.TrimSpace(line), "="); !yield(key, value) {
			return
		}
	}
}

// setPeers removes the devices that are not listed, with their sessions, and adds the new ones. Calls must not overlap.
func (w *wireGuard) setPeers(wanted map[types.WireGuardKey]wireGuardPeer) error {
	next, known := map[netip.Addr]*presence{}, map[types.WireGuardKey]bool{}
	for addr, p := range *w.peers.Load() {
		if slices.Equal(p.addresses, wanted[p.key].addresses) {
			next[addr], known[p.key] = p, true
		} else {
			w.device.RemovePeer(wg.NoisePublicKey(p.key))
		}
	}
	defer w.peers.Store(&next)
	for key, peer := range wanted {
		if known[key] {
			continue
		}
		if err := w.addPeer(key, peer); err != nil {
			return err
		}
		p := &presence{key: key, addresses: peer.addresses}
		for _, addr := range peer.addresses {
			next[addr] = p
		}
	}
	return nil
}

func (w *wireGuard) addPeer(key types.WireGuardKey, peer wireGuardPeer) error {
	settings := fmt.Appendf(nil, "public_key=%x\n", key[:])
	for _, addr := range peer.addresses {
		settings = fmt.Appendf(settings, "allowed_ip=%s/%d\n", addr, addr.BitLen())
	}
	if peer.seen.IsValid() {
		settings = fmt.Appendf(settings, "endpoint=%s\n", peer.seen)
	}
	if err := w.device.IpcSet(string(settings)); err != nil {
		return err
	}
	// Left to itself, an idle device would go on with the last run's keys for two minutes.
	if added := w.device.LookupPeer(wg.NoisePublicKey(key)); added != nil && peer.seen.IsValid() {
		_ = added.SendHandshakeInitiation(false) // it tries again by itself
	}
	return nil
}

// session is what WireGuard knows of a device.
type session struct {
	endpoint       netip.AddrPort
	handshake      time.Time
	received, sent uint64
}

// open reports whether its keys last until the next look.
func (s session) open() bool { return time.Since(s.handshake) < wg.RejectAfterTime-sessionInterval }

func (w *wireGuard) sessions() map[types.WireGuardKey]session {
	all := map[types.WireGuardKey]session{}
	var device types.WireGuardKey
	for key, value := range w.settings {
		s := all[device]
		switch number, _ := strconv.ParseUint(value, 10, 63); {
		case key == "public_key":
			_, _ = hex.Decode(device[:], []byte(value))
			continue
		case key == "endpoint":
			s.endpoint, _ = netip.ParseAddrPort(value)
		case key == "last_handshake_time_sec" && number > 0:
			s.handshake = time.Unix(int64(number), 0).UTC()
		case key == "rx_bytes":
			s.received = number
		case key == "tx_bytes":
			s.sent = number
		}
		all[device] = s
	}
	return all
}

func (w *wireGuard) followSessions(ctx context.Context) {
	for ticks := time.Tick(sessionInterval); wake.Sleep(ctx, sessionPause); {
		select {
		case <-ticks:
		case <-w.wanted:
		case <-ctx.Done():
			return
		}
		sessions := w.sessions()
		for _, p := range *w.peers.Load() {
			p.set(sessions[p.key].open())
		}
	}
}

// divert takes the devices' packets that are not for the tunnel, and reports whether p was one.
func (w *wireGuard) divert(p *packet.Packet, first bool) bool {
	source, destination := p.Addresses()
	if first {
		if from := (*w.peers.Load())[source]; from != nil && !from.present.Load() {
			from.set(true)
		}
	}
	if destination != w.dns.address {
		return false
	}
	w.dns.ask(p)
	return true
}

// Write implements vpn.DevicePort. To the tunnel the resolver's address is one of the internet, which an exit may send from.
func (w *wireGuard) Write(p *packet.Packet) bool {
	source, _ := p.Addresses()
	return source != w.dns.address && w.send(p)
}

func (w *wireGuard) send(p *packet.Packet) (taken bool) {
	_, destination := p.Addresses()
	to := (*w.peers.Load())[destination]
	if to == nil {
		return false
	}
	if !to.present.Load() {
		if wake.Up(w.wanted); p.SegmentSize > 0 || to.awaiting.Add(1) > maxAwaiting {
			return false
		}
	}
	if p.SegmentSize == 0 {
		p.FillChecksums()
		return w.link.queue.add(p.Data)
	}
	for segment := range p.Segments(p.SegmentSize) {
		segment.FillChecksums()
		taken = w.link.queue.add(segment.Data)
	}
	return taken
}

// Flush implements vpn.DevicePort.
func (w *wireGuard) Flush() { w.link.queue.flush() }

func (w *wireGuard) close() {
	w.stop()
	w.device.Close()
	w.dns.close()
}
