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
	r.record.lost.Store(true)
	r.rotated.Raise()
	r.changed.Raise()
}
