package services

import (
	"context"
	"fmt"
	"net"
	"time"

	"go.uber.org/zap"

	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// These run services as options of a node, under the names of EdgeVPN 0.35. That
// release repeated its entries on a timer. Here they last as long as their node,
// so the times between announcements are not used.

// Of returns the mesh that a running node keeps, and closes, for itself. It takes the place of Start.
func Of(n *node.Node) (*Local, error) { return node.Attach(n, Start) }

// Alive gives the node a lease of four heartbeats, and has 0.35 peers list it even while it owns no entry. Every node
// sends heartbeats and reaps the dead without being asked, so the other two times are not used.
func Alive(heartbeat, _, _ time.Duration) []node.Option {
	return []node.Option{node.WithHeartbeat(heartbeat), func(c *node.Config) error {
		c.AlwaysListed = true
		return nil
	}}
}

// AvailableNodes lists the peer IDs, our own included, of the live nodes that were heard of within maxAge.
func AvailableNodes(ledger *blockchain.Ledger, maxAge time.Duration) (ids []string) {
	for _, p := range ledger.LiveOwners() {
		var heard time.Time
		if value, _ := ledger.GetKey(protocol.HealthcheckBucket, p.String()); value.Unmarshal(&heard) == nil && time.Since(heard) < maxAge {
			ids = append(ids, p.String())
		}
	}
	return ids
}

// RegisterService offers a TCP target, given as host:port, until the node closes. A nil log stands for the node's.
func RegisterService(log node.StandardLogger, _ time.Duration, name, target string) []node.Option {
	return []node.Option{node.WithNetworkService(func(_ context.Context, _ node.Config, n *node.Node, _ *blockchain.Ledger) error {
		m, err := meshFor(n, name)
		if err != nil {
			return err
		}
		lines := m.log
		if log != nil {
			lines = node.AdaptLogger(log)
		}
		lines = lines.With(zap.String("service", name))
		offer := Offer{Entry: Entry{Kind: Service, Name: name}, Notify: LogOfferStatus(lines), Handle: func(ctx context.Context, c *Conn) {
			if far := DialTarget(ctx, c, name, "tcp", target, lines); far != nil {
				defer far.Close()
				tcp, _ := far.(*net.TCPConn)
				Splice(ctx, c, tcp)
			}
		}}
		m.spawn(func() {
			if err := m.Serve(m.ctx, offer); err != nil && m.ctx.Err() == nil {
				lines.Error("cannot offer the service", zap.Error(err))
			}
		})
		return nil
	})}
}

// ConnectNetworkService passes the TCP clients of a local address on to a member's service, until the node closes.
func ConnectNetworkService(_ time.Duration, name, listen string) node.NetworkService {
	return func(ctx context.Context, _ node.Config, n *node.Node, _ *blockchain.Ledger) error {
		m, err := meshFor(n, name)
		if err != nil {
			return err
		}
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", listen)
		if err != nil {
			return fmt.Errorf("cannot serve %q locally: %w", name, err)
		}
		l, _ := listener.(*net.TCPListener)
		pass := func(ctx context.Context, client *net.TCPConn) {
			if c, err := Reach(ctx, m, Service, name, ""); err == nil {
				Splice(ctx, client, c)
			} else {
				m.log.Warn("cannot connect to the service", zap.String("service", name), zap.Error(err))
				Abort(client)
			}
		}
		if !m.spawn(func() { ServeTCP(m.ctx, l, m.log, pass) }) {
			return l.Close()
		}
		return nil
	}
}

func meshFor(n *node.Node, name string) (*Local, error) {
	if err := CheckName(name); err != nil {
		return nil, err
	}
	return Of(n)
}
