package meshtest

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/node/nodetest"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services"
)

// Patience decides only how soon a broken test gives up.
const Patience = nodetest.Patience

// Must fails the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// WantRefusal fails the test unless err is a refusal with the code, and with text in its reason.
func WantRefusal(t testing.TB, err error, code protocol.RefusalCode, text string) {
	t.Helper()
	if services.CodeOf(err) != code || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %q (%v), want the refusal %q with %q", services.CodeOf(err), err, code, text)
	}
}

// Go runs f until stop is called or the test ends. f must then return nil.
func Go(t testing.TB, f func(context.Context) error) (stop func()) {
	stop = wake.Go(t.Context(), func(ctx context.Context) {
		if err := f(ctx); err != nil {
			t.Errorf("in the background: %v", err)
		}
	})
	t.Cleanup(stop)
	return stop
}

// Receive returns the next value from c.
func Receive[T any](t testing.TB, c <-chan T) (v T) {
	t.Helper()
	select {
	case v = <-c:
	case <-time.After(Patience):
		t.Fatalf("waited %v for a %T", Patience, v)
	}
	return v
}

// Log returns a logger, and a function that tells whether a field of any of its entries has held a text.
func Log() (log *zap.Logger, logged func(text string) bool) {
	core, entries := observer.New(zap.InfoLevel)
	return zap.New(core), func(text string) bool {
		return slices.ContainsFunc(entries.All(), func(e observer.LoggedEntry) bool {
			return strings.Contains(fmt.Sprint(e.ContextMap()), text)
		})
	}
}

// Random returns n bytes without a pattern, the same ones every time.
func Random(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b) // never fails
	return b
}
