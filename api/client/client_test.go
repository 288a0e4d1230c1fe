package client_test

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"testing"

	"github.com/mudler/edgevpn"
	"github.com/mudler/edgevpn/api/client"
	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/internal/daemontest"
	"github.com/mudler/edgevpn/pkg/node/nodetest"
)

const bearer = "0123456789abcdef"

func TestMain(m *testing.M) { nodetest.Main(m) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// serve starts a daemon, and returns its API's two addresses.
func serve(t *testing.T) (server *edgevpn.Daemon, tcp, socket string) {
	t.Helper()
	server = daemontest.Start(t, daemontest.WithAPI(t, "node0", bearer))
	return server, "http://" + server.APIAddress().String(), "unix://" + server.ControlSocket()
}

func connect(t *testing.T) (*edgevpn.Daemon, *client.Client) {
	t.Helper()
	server, _, socket := serve(t)
	return server, client.NewClient(client.WithHost(socket))
}

func wantRefusal(t *testing.T, err error, status int, word string) {
	t.Helper()
	if refusal, ok := errors.AsType[*client.Error](err); !ok || refusal.Status != status || !strings.Contains(refusal.Message, word) {
		t.Errorf("got %#v, want a refusal with status %d and %q", err, status, word)
	}
}

func TestHostsAndBearer(t *testing.T) {
	server, tcp, socket := serve(t)
	for host, secret := range map[string]string{socket: "", tcp: bearer, tcp + "/": bearer} {
		status, err := client.NewClient(client.WithHost(host), nil, client.WithBearer(secret)).Status(t.Context())
		if err != nil || status.Self.Name != "node0" {
			t.Errorf("%s: got %+v, %v", host, status.Self, err)
		}
	}
	anonymous := client.NewClient(client.WithHost(tcp))
	check(t, anonymous.Ready(t.Context()))
	_, err := anonymous.Status(t.Context())
	wantRefusal(t, err, http.StatusUnauthorized, "Bearer")
	if _, err := anonymous.Mesh(t.Context()); err == nil || !strings.Contains(err.Error(), "control socket") {
		t.Errorf("the mesh over TCP: %v", err)
	}

	check(t, server.Close())
	if err := anonymous.Live(t.Context()); err == nil || !strings.Contains(err.Error(), "does not answer") {
		t.Errorf("with no server: %v", err)
	}
}

func TestAnyKeyArrivesAsItWasWritten(t *testing.T) {
	_, c := connect(t)
	const bucket, value = "a/b", types.Data(`{"text":"<&>"}`)
	keys := []string{"plain", "..", "a/../b", "50% ?#", "clé"}
	for _, key := range keys {
		check(t, c.Set(t.Context(), bucket, key, value))
	}
	values, err := c.Bucket(t.Context(), bucket)
	check(t, err)
	for _, key := range keys {
		if got, err := c.Get(t.Context(), bucket, key); err != nil || got != value || values[key] != value {
			t.Errorf("%q: got %s, %v, and %s in the bucket", key, got, err, values[key])
		}
		check(t, c.Remove(t.Context(), bucket, key))
	}
	if left, err := c.Entries(t.Context(), bucket); err != nil || len(left) > 0 {
		t.Errorf("after removing all: %v, %v", left, err)
	}
	wantRefusal(t, c.Set(t.Context(), "machines", "no address", value), http.StatusConflict, "no address")
}

func TestPutKeepsTheFormOf035(t *testing.T) {
	_, c := connect(t)
	check(t, c.Put("notes", "old", map[string]string{"a": "???"}))
	if stored, err := c.Get(t.Context(), "notes", "old"); err != nil || stored != `"eyJhIjoiPz8_In0="` {
		t.Errorf("stored %s, %v", stored, err)
	}
	for key, want := range map[string]types.Data{"old": `{"a":"???"}`, "absent": ""} {
		if got, err := c.GetBucketKey("notes", key); err != nil || got != want {
			t.Errorf("%s: got %s, %v; want %s", key, got, err, want)
		}
	}
	check(t, c.Set(t.Context(), "notes", "new", `{"a":1}`))
	if got, err := c.GetBucketKey("notes", "new"); err == nil {
		t.Errorf("a value that Put did not write reads as %s", got)
	}
}

func TestWatchTellsOfItsBucketUntilTheServerStops(t *testing.T) {
	server, c := connect(t)
	ctx, cancel := context.WithTimeout(t.Context(), nodetest.Patience)
	defer cancel()
	changes, err := c.Watch(ctx, "notes")
	check(t, err)
	defer changes.Close()
	check(t, c.Set(ctx, "other", "key", "1"))
	check(t, c.Set(ctx, "notes", "key", "2"))
	check(t, c.Remove(ctx, "notes", "key"))
	for _, deleted := range []bool{false, true} {
		if got, err := changes.Next(); err != nil || got.Bucket != "notes" || got.Deleted != deleted {
			t.Errorf("got %+v, %v; want notes/key with deleted %v", got, err, deleted)
		}
	}
	check(t, server.Close())
	if _, err := changes.Next(); err == nil || !strings.Contains(err.Error(), "watch again") {
		t.Errorf("after the server's end: %v", err)
	}
}

func TestPublishAndWithdrawAName(t *testing.T) {
	_, c := connect(t)
	const name = "*.apps.edgevpn.internal"
	published := func(want int) {
		t.Helper()
		nodetest.Wait(t, "the list of names to change", func() bool {
			names, err := c.DNS(t.Context())
			check(t, err)
			return len(names) == want && (want == 0 || names[0].Records["A"] == "10.1.0.7")
		})
	}
	check(t, c.PublishName(t.Context(), name, types.Records{"A": "10.1.0.7"}))
	published(1)
	check(t, c.WithdrawName(t.Context(), name))
	published(0)
}
