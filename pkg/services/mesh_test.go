package services_test

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/node/nodetest"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services"
	"github.com/mudler/edgevpn/pkg/services/internal/meshtest"
)

func TestMain(m *testing.M) { nodetest.Main(m) }

// offer serves a service until the test ends or stop is called, and reports each of its standings.
func offer(t *testing.T, mesh services.Mesh, name string, handle func(context.Context, *services.Conn)) (standings <-chan services.OfferStatus, stop func()) {
	t.Helper()
	told := make(chan services.OfferStatus, 16)
	return told, meshtest.Go(t, func(ctx context.Context) error {
		return mesh.Serve(ctx, services.Offer{
			Entry: services.Entry{Kind: services.Service, Name: name}, Handle: handle, Notify: func(s services.OfferStatus) { told <- s },
		})
	})
}

func echo(_ context.Context, c *services.Conn) { _, _ = io.Copy(c, c) }

func say(text string) func(context.Context, *services.Conn) {
	return func(_ context.Context, c *services.Conn) { _, _ = io.WriteString(c, text) }
}

func dial(t *testing.T, mesh services.Mesh, name string) *services.Conn {
	t.Helper()
	c, err := mesh.Dial(t.Context(), services.Service, name, "")
	meshtest.Must(t, err)
	t.Cleanup(c.Abort)
	return c
}

func wantAll(t *testing.T, r io.Reader, want string) {
	t.Helper()
	if got, err := io.ReadAll(r); err != nil || string(got) != want {
		t.Fatalf("read %q, %v; want %q and a clean end", got, err, want)
	}
}

func awaitState(t *testing.T, standings <-chan services.OfferStatus, want services.OfferState) services.OfferStatus {
	t.Helper()
	for {
		if s := meshtest.Receive(t, standings); s.State == want {
			return s
		}
	}
}

// bothWays runs a test on two members' meshes, once in process and once through their control connections.
func bothWays(t *testing.T, test func(t *testing.T, owner, caller services.Mesh, members []*meshtest.Member)) {
	t.Parallel()
	t.Run("local", func(t *testing.T) {
		m := meshtest.Start(t, "owner", "caller")
		test(t, m[0], m[1], m)
	})
	t.Run("remote", func(t *testing.T) {
		m := meshtest.Start(t, "owner", "caller")
		test(t, m[0].Remote(t), m[1].Remote(t), m)
	})
}

func TestEachEndKnowsTheOtherAndDirectionsEndSeparately(t *testing.T) {
	bothWays(t, func(t *testing.T, owner, caller services.Mesh, m []*meshtest.Member) {
		offer(t, owner, "who", func(_ context.Context, c *services.Conn) {
			question, _ := io.ReadAll(c)
			_, _ = io.WriteString(c, string(question)+c.Peer.String())
		})
		e := meshtest.Await(t, caller, services.Service, "who")
		if e.Owner != m[0].Node.ID() || e.Own {
			t.Errorf("entry %+v, want one of %s", e, m[0].Node.ID())
		}
		c := dial(t, caller, "who")
		if c.Peer != m[0].Node.ID() || c.There.IsValid() {
			t.Errorf("ends %+v, want %s and no tunnel", c.Ends, m[0].Node.ID())
		}
		_, _ = io.WriteString(c, "I am ")
		meshtest.Must(t, c.CloseWrite())
		wantAll(t, c, "I am "+m[1].Node.ID().String())
		if _, listed := m[1].Ledger.GetKey(protocol.UsersBucket, m[1].Node.ID().String()); !listed {
			t.Error("the caller is not in the users bucket")
		}
	})
}

func TestOneNodeOffersManyAndReachesItsOwn(t *testing.T) {
	bothWays(t, func(t *testing.T, owner, caller services.Mesh, _ []*meshtest.Member) {
		for _, name := range []string{"b", "a"} {
			offer(t, owner, name, say(name))
			meshtest.Await(t, caller, services.Service, name)
		}
		listed, err := caller.List(t.Context(), services.Service)
		if err != nil || len(listed) != 2 || listed[0].Name != "a" || listed[1].Name != "b" {
			t.Fatalf("listed %+v, %v", listed, err)
		}
		wantAll(t, dial(t, caller, "a"), "a")
		wantAll(t, dial(t, caller, "b"), "b")
		wantAll(t, dial(t, owner, "a"), "a")

		err = owner.Serve(t.Context(), services.Offer{Entry: services.Entry{Kind: services.Service, Name: "a"}, Handle: echo})
		meshtest.WantRefusal(t, err, protocol.RefusedBusy, "already offers")
		wantAll(t, dial(t, caller, "a"), "a")
	})
}

func TestAnEndedOfferBreaksItsConnectionsAndLeavesTheLedger(t *testing.T) {
	bothWays(t, func(t *testing.T, owner, caller services.Mesh, _ []*meshtest.Member) {
		_, stop := offer(t, owner, "echo", echo)
		meshtest.Await(t, caller, services.Service, "echo")
		c := dial(t, caller, "echo")
		stop()
		if _, err := io.ReadAll(c); !errors.Is(err, services.ErrBroken) {
			t.Errorf("read ended with %v, want %v", err, services.ErrBroken)
		}
		nodetest.Wait(t, "the entry to go", func() bool {
			_, err := caller.Lookup(t.Context(), services.Service, "echo")
			return err != nil
		})
		_, err := caller.Dial(t.Context(), services.Service, "echo", "")
		meshtest.WantRefusal(t, err, protocol.RefusedMissing, `no member offers service "echo"`)
	})
}

func TestASecondOfferWaitsItsTurn(t *testing.T) {
	bothWays(t, func(t *testing.T, first, second services.Mesh, m []*meshtest.Member) {
		_, stop := offer(t, first, "web", say("first"))
		meshtest.Await(t, second, services.Service, "web")
		standings, _ := offer(t, second, "web", say("second"))
		if s := awaitState(t, standings, services.Waiting); s.Holder != m[0].Node.ID() {
			t.Errorf("waiting for %s, want %s", s.Holder, m[0].Node.ID())
		}
		wantAll(t, dial(t, second, "web"), "first")
		stop()
		awaitState(t, standings, services.Serving)
		nodetest.Wait(t, "the new owner", func() bool {
			e, _ := first.Lookup(t.Context(), services.Service, "web")
			return e.Owner == m[1].Node.ID()
		})
		wantAll(t, dial(t, first, "web"), "second")
	})
}

func TestAStalledConnectionHoldsUpNoOther(t *testing.T) {
	bothWays(t, func(t *testing.T, owner, caller services.Mesh, _ []*meshtest.Member) {
		const stalled, window = 40, 128 << 10
		var filled atomic.Int32
		offer(t, owner, "flood", func(_ context.Context, c *services.Conn) {
			_, _ = c.Write(make([]byte, window))
			filled.Add(1)
			_, _ = c.Write(make([]byte, 8*window))
		})
		offer(t, owner, "hello", say("hello"))
		meshtest.Await(t, caller, services.Service, "flood")
		meshtest.Await(t, caller, services.Service, "hello")
		for range stalled {
			dial(t, caller, "flood")
		}
		nodetest.Wait(t, "every flood to be under way", func() bool { return filled.Load() == stalled })
		wantAll(t, dial(t, caller, "hello"), "hello")
	})
}

func TestConnectionsPastTheLimitAreRefusedWithTheReason(t *testing.T) {
	t.Parallel()
	m := meshtest.Start(t, "alone")[0]
	standings, _ := offer(t, m, "echo", echo)
	awaitState(t, standings, services.Serving)
	var last *services.Conn
	for range services.MaxPerMember {
		last = dial(t, m, "echo")
	}
	_, err := m.Dial(t.Context(), services.Service, "echo", "")
	meshtest.WantRefusal(t, err, protocol.RefusedBusy, "at most 2048 connections")

	last.Abort()
	nodetest.Wait(t, "room for one more", func() bool {
		_, err := m.Dial(t.Context(), services.Service, "echo", "")
		return err == nil
	})
}

func TestARemoteOfferOutlastsItsConnectionToTheDaemon(t *testing.T) {
	t.Parallel()
	m := meshtest.Start(t, "owner", "caller")
	connections := make(chan net.Conn, 16)
	remote := services.NewRemote(func(ctx context.Context) (net.Conn, error) {
		c, err := m[0].Control(ctx)
		connections <- c
		return c, err
	})
	standings, _ := offer(t, remote, "hello", say("hello"))
	awaitState(t, standings, services.Serving)

	meshtest.Must(t, meshtest.Receive(t, connections).Close())
	awaitState(t, standings, services.Detached)
	awaitState(t, standings, services.Serving)
	nodetest.Wait(t, "the service to answer again", func() bool {
		c, err := m[1].Dial(t.Context(), services.Service, "hello", "")
		if err == nil {
			wantAll(t, c, "hello")
		}
		return err == nil
	})
}

func TestAnEntryWithoutAnOfferIsRefusedByItsOwner(t *testing.T) {
	t.Parallel()
	m := meshtest.Start(t, "owner", "caller")
	value, err := blockchain.Marshal(protocol.Service{PeerID: m[0].Node.ID().String(), Name: "ghost"})
	meshtest.Must(t, err)
	meshtest.Must(t, m[0].Ledger.Put(protocol.ServicesBucket, "ghost", value))
	meshtest.Await(t, m[1], services.Service, "ghost")
	_, err = m[1].Dial(t.Context(), services.Service, "ghost", "")
	meshtest.WantRefusal(t, err, protocol.RefusedMissing, "no longer offered by its owner")
}

func TestANameThatAMemberOnlyCallsItselfIsNoLabel(t *testing.T) {
	t.Parallel()
	m := meshtest.Start(t, "office", "Office", "Home")
	value, err := blockchain.Marshal(protocol.Name{PeerID: m[0].Node.ID().String()})
	meshtest.Must(t, err)
	meshtest.Must(t, m[0].Ledger.Put(protocol.NamesBucket, "office", value))
	nodetest.Wait(t, "the name to stand for its holder", func() bool {
		id, _ := m[2].FindMember(t.Context(), "Office")
		return id == m[0].Node.ID()
	})
	_, err = m[2].FindMember(t.Context(), "home")
	meshtest.WantRefusal(t, err, protocol.RefusedMissing, "does not hold that name")
}

func TestOddNamesAreRefused(t *testing.T) {
	bothWays(t, func(t *testing.T, mesh, _ services.Mesh, _ []*meshtest.Member) {
		for _, name := range []string{"", "a b", `a"b`, "a'b", "a/b", `a\b`, "..", "-x", "a\n", "a\x1b[2J", "a\x00", "é", "a\u202e", "\xff", strings.Repeat("a", 129)} {
			_, lookup := mesh.Lookup(t.Context(), services.File, name)
			_, dialled := mesh.Dial(t.Context(), services.Service, name, "")
			served := mesh.Serve(t.Context(), services.Offer{Entry: services.Entry{Kind: services.Service, Name: name}, Handle: echo})
			for _, err := range []error{lookup, dialled, served} {
				meshtest.WantRefusal(t, err, protocol.RefusedInvalid, "name")
				if strings.ContainsFunc(err.Error(), func(r rune) bool { return r < ' ' || r > '~' }) {
					t.Errorf("the refusal %q is not plain ASCII", err)
				}
			}
		}
	})
}
