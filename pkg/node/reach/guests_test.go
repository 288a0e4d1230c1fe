package reach

import (
	"testing"

	ma "github.com/multiformats/go-multiaddr"
)

type expecting struct {
	Guests
	invited bool
}

func (e expecting) ExpectsGuests() bool { return e.invited }

func TestIdentifyNamesNoRelayToGuests(t *testing.T) {
	circuits := []ma.Multiaddr{ma.StringCast("/ip4/203.0.113.1/tcp/1/p2p-circuit")}
	for name, c := range map[string]struct {
		guests   Guests
		at       reachability
		unlisted bool
	}{
		"an open network":        {nil, reachability{public: circuits}, false},
		"no guest is invited":    {expecting{}, reachability{public: circuits}, false},
		"behind a NAT":           {expecting{invited: true}, reachability{public: circuits}, true},
		"a server lists its own": {expecting{invited: true}, reachability{proved: true}, false},
	} {
		r := &Reach{config: Config{Guests: c.guests}}
		if r.reachability.Store(&c.at); r.unlisted() != c.unlisted {
			t.Errorf("%s: unlisted is %t", name, !c.unlisted)
		}
	}
}
