package reach

import "github.com/mudler/edgevpn/pkg/config/token"

func (r *Reach) token() token.Network { return *r.network.Load() }

func helloSecret(n token.Network) [32]byte { return n.Key("hello") }

// SetToken has new links and discovery use another token of the same network. Links that are up stay.
func (r *Reach) SetToken(next token.Network) {
	if r.network.Swap(&next).Secret() == next.Secret() {
		return
	}
	r.links.SetSecret(helloSecret(next))
	r.SeekAfresh()
}

// SeekAfresh looks for members at once, those that have refused this node too.
func (r *Reach) SeekAfresh() {
	r.addressBook.retryRefused()
	r.record.lost.Store(true)
	r.afresh.Raise()
	r.changed.Raise()
}
