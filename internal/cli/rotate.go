package cli

import (
	"errors"
	"time"

	"github.com/mudler/edgevpn/pkg/trust"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

func rotateToken(d *adminClient, _ []string) error {
	host, err := d.slot.ReadIdentity()
	if err != nil {
		return err
	} else if !d.Self().MatchesPrivateKey(host) {
		return errors.New("this node's key is not in its state directory: run this on another member")
	}
	held, err := trust.ReadToken(d.slot)
	if err != nil {
		return err
	}
	// The token that this node holds may be from a decision that has since become void.
	after := min(held.Rotated, time.Now().Add(24*time.Hour).UnixMilli())
	if _, err := d.declare(func(a roster.Admin) (*roster.Statement, error) { return a.Rotate(trust.RotationSecret(host), after) }); err != nil {
		return err
	}
	d.say("The network has a new token. Members take it up by themselves, and `edgevpn network token` prints it.")
	withdrawal, err := d.declare(roster.Admin.WithdrawAll)
	if errors.Is(err, roster.ErrNoInvites) {
		return nil
	} else if err == nil {
		d.say("Invites withdrawn: %d. Issue those that are still needed again.", len(withdrawal.Revoke.Invites))
	}
	return err
}
