package wake

import (
	"context"
	"testing"
	"time"
)

func TestRaisesCountAsOneAndReachOnlyThoseWhoStillWatch(t *testing.T) {
	var s Signal
	watching, _ := s.Watch()
	stopped, stop := s.Watch()
	stop()
	s.Raise()
	s.Raise()
	if len(watching) != 1 || len(stopped) != 0 {
		t.Errorf("%d signals wait for the watcher and %d for the one that stopped; want 1 and 0", len(watching), len(stopped))
	}
}

func TestSleepEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	if !Sleep(ctx, 0) {
		t.Error("a running context is reported as ended")
	}
	if cancel(); Sleep(ctx, time.Hour) {
		t.Error("an ended context is reported as running")
	}
}

func TestStopEndsATaskAndWaitsForIt(t *testing.T) {
	signals, ended := make(chan int), make(chan struct{})
	stop := Go(t.Context(), func(ctx context.Context) {
		defer close(ended)
		for Wait(ctx, signals) {
		}
	})
	signals <- 1
	signals <- 2
	if Closed(ended) {
		t.Error("the task has ended by itself")
	}
	if stop(); !Closed(ended) {
		t.Error("stop has returned before the task")
	}
	stop()
}
