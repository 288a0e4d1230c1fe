// Cluster embeds two nodes through the names of EdgeVPN 0.35's library, as a
// program does that spreads work over machines. A worker offers a port and
// announces itself; a front end finds it in the ledger, and reaches the port
// on a libp2p stream of its own.
package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	libp2p "github.com/libp2p/go-libp2p/core/protocol"

	"example.com/programs/internal/check"

	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services"
	"github.com/mudler/edgevpn/pkg/types"
)

const (
	service = "worker-1"
	workers = "workers" // the program's own bucket
	often   = 20 * time.Millisecond
)

type announcement struct{ Name, ID string }

func main() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	check.Equal("the buckets", []string{
		protocol.UsersLedgerKey, protocol.ServicesLedgerKey, protocol.MachinesLedgerKey,
		protocol.FilesLedgerKey, protocol.HealthCheckKey, protocol.DNSKey,
	}, strings.Fields("users services machines files healthcheck dns"))

	direct, throughJSON := newTokens()
	worker := join(ctx, direct, nil, services.RegisterService(quiet, time.Minute, service, serveEcho())...)
	front := join(ctx, throughJSON, worker.addresses)

	findWorker(ctx, front, worker)
	callService(ctx, front, worker)
	clearBucket(front, worker)
	fmt.Println("done")
}

func serveEcho() (address string) {
	listener := check.Must(net.Listen("tcp", "127.0.0.1:0"))
	go func() {
		for {
			conn := check.Must(listener.Accept())
			go func() {
				defer conn.Close()
				_, _ = io.Copy(conn, conn)
			}()
		}
	}()
	return listener.Addr().String()
}

func findWorker(ctx context.Context, front, worker member) {
	var (
		announce func(context.Context, time.Duration, string, string, interface{}) = worker.ledger.AnnounceUpdate
		exists   func(string, func(blockchain.Data) bool) bool                     = front.ledger.Exists
		block    func() blockchain.Block                                           = front.ledger.LastBlock
	)
	want := announcement{service, worker.id()}
	announce(ctx, often, workers, service, &want)
	announced := func() bool {
		var got announcement
		return block().Storage[workers][service].Unmarshal(&got) == nil && got == want
	}
	check.Wait("the announcement", announced)

	named := func(name string) func(blockchain.Data) bool {
		return func(d blockchain.Data) bool {
			var a announcement
			return d.Unmarshal(&a) == nil && a.Name == name
		}
	}
	check.Equal("the worker exists", exists(workers, named(service)), true)
	check.Equal("another exists", exists(workers, named("another")), false)

	front.ledger.Add(workers, map[string]interface{}{service: announcement{Name: "overwritten"}})
	check.Wait("the announcement to be written again", announced)
	check.Wait("the worker to be available", func() bool {
		return slices.Contains(services.AvailableNodes(front.ledger, time.Minute), worker.id())
	})
}

func callService(ctx context.Context, front, worker member) {
	front.ledger.Announce(ctx, 10*time.Second, func() {
		user := &types.User{PeerID: front.id(), Timestamp: time.Now().String()}
		front.ledger.Add(protocol.UsersLedgerKey, map[string]interface{}{front.id(): user})
	})
	var offer types.Service
	check.Wait("the service and its user", func() bool {
		value, found := front.ledger.GetKey(protocol.ServicesLedgerKey, service)
		_, listed := worker.ledger.GetKey(protocol.UsersLedgerKey, front.id())
		return found && listed && value.Unmarshal(&offer) == nil
	})
	check.Equal("the service", offer, types.Service{PeerID: worker.id(), Name: service})

	var id libp2p.ID = protocol.ServiceProtocol.ID()
	for _, request := range []string{"short", strings.Repeat("a long one ", 100_000)} {
		stream := check.Must(front.host.NewStream(ctx, check.Must(peer.Decode(offer.PeerID)), id))
		check.OK("set a deadline", stream.SetDeadline(time.Now().Add(time.Minute)))
		go func() { check.Must(io.WriteString(stream, request)) }()
		answer := make([]byte, len(request))
		check.Must(io.ReadFull(stream, answer))
		check.Equal("the echo is the request", string(answer) == request, true)
		_ = stream.Close()
	}
}

func clearBucket(front, worker member) {
	const jobs = "jobs"
	count := func(want int) func() bool {
		return func() bool { return len(worker.ledger.CurrentData()[jobs]) == want }
	}
	front.ledger.Add(jobs, map[string]interface{}{"a": 1, "b": 2})
	check.Wait("the jobs", count(2))
	front.ledger.DeleteBucket(jobs)
	check.Wait("the jobs to go", count(0))
}
