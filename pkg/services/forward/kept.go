package forward

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/services"
)

// retryPause is how long a kept forward rests after a failure, such as an address that the host does not have yet.
const retryPause = 2 * time.Second

// kept is a forward that runs, or is tried again, until stop.
type kept struct {
	types.Forward
	stop    func()
	outcome atomic.Pointer[outcome]
	known   chan struct{} // receives once there is an outcome
}

// outcome is how the latest try has gone.
type outcome struct {
	failure error
	offer   services.OfferStatus
}

// start returns once the first try has come to something, with its failure. The caller stops the result in any case.
func start(mesh services.Mesh, f types.Forward, log *zap.Logger) (*kept, error) {
	k := &kept{Forward: f, known: make(chan struct{}, 1)}
	k.stop = wake.Go(context.Background(), func(ctx context.Context) {
		for again := true; again; again = wake.Sleep(ctx, retryPause) {
			err := k.run(ctx, mesh, log)
			if last := k.outcome.Load(); err != nil && (last == nil || fmt.Sprint(last.failure) != err.Error()) {
				log.Warn("cannot forward a port", zap.String("service", f.Name), zap.Error(err))
			}
			k.report(outcome{failure: err})
		}
	})
	<-k.known
	return k, k.outcome.Load().failure
}

func (k *kept) report(o outcome) {
	k.outcome.Store(&o)
	wake.Up(k.known)
}

func (k *kept) run(ctx context.Context, mesh services.Mesh, log *zap.Logger) error {
	switch {
	case k.Kind == types.ForwardOffer:
		offer := Service{Name: k.Name, Target: k.Address, UDP: k.UDP}.offer(log)
		logStatus := offer.Notify
		offer.Notify = func(s services.OfferStatus) {
			logStatus(s)
			k.report(outcome{offer: s})
		}
		return mesh.Serve(ctx, offer)
	case k.UDP:
		socket, err := ListenUDP(k.Address)
		if err != nil {
			return err
		}
		k.report(outcome{})
		return ConnectUDP(ctx, mesh, k.Name, socket, log)
	default:
		l, err := ListenTCP(k.Address)
		if err != nil {
			return err
		}
		defer l.Close()
		k.report(outcome{})
		ConnectTCP(ctx, mesh, k.Name, l, log)
		return nil
	}
}

// problem says why this end passes no clients on, or returns "".
func (k *kept) problem() string {
	now := k.outcome.Load()
	holder := cmp.Or(now.offer.HolderName, now.offer.Holder.String())
	switch {
	case now.failure != nil:
		return now.failure.Error()
	case now.offer.State == services.Waiting && holder == "":
		return "the ledger refuses this node the name: `edgevpn ledger why services " + k.Name + "` says why"
	case now.offer.State == services.Waiting:
		return fmt.Sprintf("member %.64q holds the name, and this node takes over when that stops", holder)
	case now.offer.State == services.Contested:
		return fmt.Sprintf("member %.64q also holds the name: stop one of the two", holder)
	}
	return ""
}
