package platform

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

func TestABurstIsOneChangeAndALongStopIsASleep(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		notices, changes := make(chan struct{}), make(chan bool)
		go dispatch(ctx, notices, func(woke bool) { changes <- woke })
		quiet := func() {
			select {
			case woke := <-changes:
				t.Fatalf("a change out of nowhere (woke: %v)", woke)
			case <-time.After(time.Minute):
			}
		}
		quiet()
		for range 5 {
			notices <- struct{}{}
		}
		if <-changes {
			t.Error("a notice was taken for a sleep")
		}
		quiet()

		notices <- struct{}{}
		time.Sleep(time.Minute) // the loop stands still, handing us that change
		if <-changes || !<-changes {
			t.Error("want the change, and then the sleep")
		}
		quiet()
	})
}
