// Package server is an authoritative DNS server: queries from anybody, and
// updates and transfers from those who hold a TSIG key. It never recurses.
package server

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/miekg/dns"

	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services/dns/server"
	"github.com/mudler/edgevpn/pkg/services/zones/zone"
)

const (
	// maxReaders bounds the goroutines that answer over UDP.
	maxReaders = 4
	// MaxUpdates is how many updates that came over UDP may wait for the disk. Others are dropped.
	MaxUpdates = 64
)

// Zones is what a Server speaks for. Its methods are called concurrently.
type Zones interface {
	// Respond answers a query into msg, unless no zone has the name.
	Respond(msg *dns.Msg, q dns.Question, dnssec bool) (onward string, found bool)
	// Enclosing returns the zone that has a name, or nil.
	Enclosing(name string) Authority
}

// Authority is one zone at one moment.
type Authority interface {
	Origin() string
	// Zone is nil until the zone's SOA has arrived.
	Zone() *zone.Zone
	// Key returns a TSIG key of the zone, if this node has its secret.
	Key(name string) (key protocol.ZoneKey, secret []byte, found bool)
	// Update carries out an authorised update (RFC 2136), and returns the response code.
	Update(update *dns.Msg) int
}

// Server answers on one address, over UDP and TCP.
type Server struct {
	zones   Zones
	address netip.AddrPort
	packets *net.UDPConn
	batches batchConn // of packets
	streams *net.TCPListener
	updates chan struct{} // a token for each update that came over UDP

	messages, transfers, updated, denied atomic.Uint64

	ctx  context.Context
	stop context.CancelFunc
	done sync.WaitGroup
}

// Listen serves zones on address. Port 0 stands for any free one.
func Listen(address netip.AddrPort, zones Zones) (*Server, error) {
	return listenOn(platform.This, address, zones)
}

func listenOn(system platform.System, address netip.AddrPort, zones Zones) (s *Server, err error) {
	s = &Server{zones: zones, updates: make(chan struct{}, MaxUpdates)}
	if s.packets, s.streams, err = server.Bind(address); err != nil {
		return nil, err
	}
	s.ctx, s.stop = context.WithCancel(context.Background())
	if s.address, err = netip.ParseAddrPort(s.packets.LocalAddr().String()); err == nil {
		err = s.tunePackets(system)
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	for range min(runtime.GOMAXPROCS(0), maxReaders) {
		s.done.Go(s.servePackets)
	}
	s.done.Go(s.serveStreams)
	return s, nil
}

// Address returns where the server listens.
func (s *Server) Address() netip.AddrPort { return s.address }

// AddCounters adds the server's counters to those given.
func (s *Server) AddCounters(counters map[string]uint64) {
	counters["zone_messages"] += s.messages.Load()
	counters["zone_transfers"] += s.transfers.Load()
	counters["zone_updates"] += s.updated.Load()
	counters["zone_denied"] += s.denied.Load()
}

// Close stops listening, ends the connections and waits for the handlers.
func (s *Server) Close() error {
	s.stop()
	err := errors.Join(s.packets.Close(), s.streams.Close())
	s.done.Wait()
	return err
}
