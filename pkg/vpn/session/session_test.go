package session

import (
	"bytes"
	"cmp"
	"crypto/ecdh"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mudler/edgevpn/pkg/protocol"
)

const interval = time.Minute

var epoch = time.Unix(1e9, 0)

func rings(lowFlags, highFlags protocol.OfferFlags) (low, high *Ring) {
	ignore := func(*Key) {}
	return NewRing(Parties{Local: "a", Remote: "b", Flags: lowFlags}, interval, ignore),
		NewRing(Parties{Local: "b", Remote: "a", Flags: highFlags}, interval, ignore)
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// answer and finish are the two halves of a handshake.
func answer(r *Ring, offer protocol.KeyOffer) (*Key, protocol.KeyOffer) {
	h := must(r.Answer(offer.Index+1000, offer))
	return finish(r, h, offer), h.Offer
}

func finish(r *Ring, h *Handshake, theirs protocol.KeyOffer) *Key {
	key := must(h.Finish(theirs))
	r.Add(key, epoch)
	return key
}

func shake(opener, other *Ring) (opened, answered *Key) {
	h := must(opener.Open(uint32(opener.generation)))
	answered, reply := answer(other, h.Offer)
	return finish(opener, h, reply), answered
}

func seal(k *Key, plaintext []byte) []byte {
	datagram := make([]byte, len(plaintext)+protocol.Overhead)
	k.Seal(datagram, protocol.TypePacket, plaintext, new(Nonce))
	return datagram
}

func open(k *Key, datagram []byte) ([]byte, error) {
	h, _ := protocol.ParseHeader(datagram)
	return k.Open(slices.Clone(datagram), h, new(Nonce))
}

func paired(a, b *Key) bool {
	_, err := open(b, seal(a, nil))
	return err == nil
}

func TestDatagramsOpenOnceAndUnchanged(t *testing.T) {
	for _, flags := range [][2]protocol.OfferFlags{{protocol.FastAES, protocol.FastAES}, {protocol.FastAES, 0}, {0, protocol.FastAES}} {
		a, b := shake(rings(flags[0], flags[1]))
		secret := []byte("an IP packet")
		early, datagram := seal(a, secret), seal(a, secret)
		if bytes.Contains(datagram, secret) || bytes.Equal(early[protocol.HeaderSize:], datagram[protocol.HeaderSize:]) {
			t.Fatal("the ciphertext gives the packet away")
		}
		for i := range datagram {
			changed := slices.Clone(datagram)
			changed[i] ^= 2
			if _, err := open(b, changed); !errors.Is(err, ErrForged) {
				t.Errorf("with byte %d changed: %v", i, err)
			}
		}
		if _, err := open(a, datagram); !errors.Is(err, ErrForged) {
			t.Errorf("sent back to its sender: %v", err)
		}
		for _, d := range [][]byte{datagram, early} {
			if got, err := open(b, d); err != nil || !bytes.Equal(got, secret) {
				t.Errorf("opened as %q, %v", got, err)
			}
			if _, err := open(b, d); !errors.Is(err, ErrReplayed) {
				t.Errorf("sent again: %v", err)
			}
		}
	}
}

func TestAESIsUsedOnlyIfBothEndsHaveIt(t *testing.T) {
	for flags, want := range map[protocol.OfferFlags]string{protocol.FastAES: "gcm", 0: "chacha20poly1305"} {
		key, _ := shake(rings(protocol.FastAES, flags))
		if got := fmt.Sprintf("%T", key.sealing); !strings.Contains(got, want) {
			t.Errorf("with a peer that offers %d the cipher is %s, want %s", flags, got, want)
		}
	}
}

func TestKeysAreBoundToTheNetworkAndThePeers(t *testing.T) {
	for name, change := range map[string]func(*Parties){
		"network": func(p *Parties) { p.Network[0]++ },
		"peer":    func(p *Parties) { p.Remote = "c" },
	} {
		low, high := rings(0, 0)
		change(&high.parties)
		if paired(shake(low, high)) {
			t.Errorf("ends that differ on the %s share a key", name)
		}
	}
}

func TestBadAnswersAreRefused(t *testing.T) {
	low, high := rings(0, 0)
	h := must(low.Open(1))
	_, good := answer(high, h.Offer)
	lowOrder, stale := good, good
	lowOrder.Key, stale.Generation = [32]byte{}, 0
	for _, bad := range []protocol.KeyOffer{lowOrder, stale} {
		if _, err := h.Finish(bad); err == nil {
			t.Errorf("took %+v", bad)
		}
	}
}

func TestEnvelopeIsAuthenticatedThroughout(t *testing.T) {
	a, b := shake(rings(protocol.FastAES, protocol.FastAES))
	envelope, to := make([]byte, protocol.RelayOverhead+40), protocol.Handle{1, 2, 3}
	a.SealEnvelope(envelope, protocol.TypeForward, to, new(Nonce))
	check := func(e []byte) (protocol.Handle, error) {
		h, _ := protocol.ParseHeader(e)
		return b.OpenEnvelope(e, h, new(Nonce))
	}
	for i := range envelope {
		changed := slices.Clone(envelope)
		changed[i] ^= 1
		if _, err := check(changed); !errors.Is(err, ErrForged) {
			t.Errorf("with byte %d changed: %v", i, err)
		}
	}
	if got, err := check(envelope); err != nil || got != to {
		t.Errorf("opened to %v, %v", got, err)
	}
	if _, err := check(envelope); !errors.Is(err, ErrReplayed) {
		t.Errorf("sent again: %v", err)
	}
}

func TestNoEndSealsWithAKeyThatTheOtherLacks(t *testing.T) {
	low, high := rings(0, 0)
	oldLow, oldHigh := shake(low, high)
	high.Heard(oldHigh, epoch)
	newLow, newHigh := shake(low, high)
	if low.Current() != newLow || high.Current() != oldHigh {
		t.Fatal("the opener must change keys first, and the other end only on hearing it")
	}
	low.Expire(epoch.Add(interval))
	if !slices.Contains(low.keys, oldLow) {
		t.Fatal("dropped a key that the peer still seals with")
	}
	high.Heard(newHigh, epoch)
	low.Heard(newLow, epoch)
	low.Expire(epoch.Add(overlap))
	if high.Current() != newHigh || slices.Contains(low.keys, oldLow) {
		t.Error("the old key outlives the overlap")
	}
}

func TestCrossedHandshakesEndOnOneKey(t *testing.T) {
	low, high := rings(0, 0)
	fromLow, fromHigh := must(low.Open(1)), must(high.Open(2))
	atHigh, toLow := answer(high, fromLow.Offer)
	atLow, toHigh := answer(low, fromHigh.Offer)
	winner := finish(low, fromLow, toLow)
	finish(high, fromHigh, toHigh)
	high.Heard(atHigh, epoch)
	low.Heard(atLow, epoch)
	if low.Current() != winner || !paired(low.Current(), high.Current()) {
		t.Error("the ends did not both choose the lower ID's handshake")
	}
}

func TestRestartedPeerOutranksItsOldKeys(t *testing.T) {
	low, high := rings(0, 0)
	for range 2 * maxKeys {
		shake(high, low)
	}
	restarted, _ := rings(0, 0)
	_, key := shake(restarted, high)
	high.Heard(key, epoch)
	if !paired(high.Current(), restarted.Current()) || len(high.keys) > maxKeys {
		t.Errorf("the peer's new key is not in use, or %d keys are kept", len(high.keys))
	}
}

func TestKeysAreDueByTimeAndByCount(t *testing.T) {
	low, high := rings(0, 0)
	key, theirs := shake(low, high)
	high.Heard(theirs, epoch)
	if at := epoch.Add(interval); low.Due(at.Add(-1)) || !low.Due(at) || high.Due(at) || !high.Due(at.Add(interval)) {
		t.Error("the lower ID must be due after the interval, and the higher one later")
	}
	key.sealed.Store(rekeyAfterDatagrams)
	if !low.Due(epoch) {
		t.Error("a worn key is not due")
	}
	if low.Expire(epoch.Add(2*interval + grace)); low.Current() != nil {
		t.Error("a key that was never replaced is used for ever")
	}
}

// The interface's queues seal side by side with one key, and each sends only when its batch is full.
// The packets are the smallest there are, so 1.26 million of them make a gigabit.
func TestReorderingBy5msAtAGigabitLosesNothing(t *testing.T) {
	const (
		queues, batchSize = 8, 128
		smallest, headers = 28, 14 + 20 + 8
		wireTime          = 8 * (smallest + protocol.Overhead + headers) * time.Nanosecond
	)
	type arrival struct {
		at       time.Duration
		datagram []byte
	}
	var (
		a, b     = shake(rings(protocol.FastAES, protocol.FastAES))
		random   = rand.New(rand.NewPCG(1, 2))
		batches  = make([][][]byte, queues)
		arrivals []arrival
	)
	for len(arrivals) < 30_000 {
		batch := &batches[random.IntN(queues)]
		if *batch = append(*batch, seal(a, make([]byte, smallest))); len(*batch) < batchSize {
			continue
		}
		for _, datagram := range *batch {
			late := time.Duration(random.IntN(2)) * 5 * time.Millisecond
			arrivals = append(arrivals, arrival{time.Duration(len(arrivals))*wireTime + late, datagram})
		}
		*batch = nil
	}
	slices.SortFunc(arrivals, func(x, y arrival) int { return cmp.Compare(x.at, y.at) })
	for _, want := range []error{nil, ErrReplayed} {
		for i, x := range arrivals {
			if _, err := open(b, x.datagram); !errors.Is(err, want) {
				t.Fatalf("datagram %d: %v, want %v", i, err, want)
			}
		}
	}
}

func TestAHandshakeIsHybridIfBothEndsOfferIt(t *testing.T) {
	if HostFlags()&protocol.Hybrid == 0 {
		t.Error("this node does not offer it")
	}
	for _, flags := range [][2]protocol.OfferFlags{{protocol.Hybrid, protocol.Hybrid}, {protocol.Hybrid, 0}, {0, protocol.Hybrid}} {
		a, b := shake(rings(flags[0], flags[1]))
		if want := flags[0] & flags[1]; !paired(a, b) || !paired(b, a) || a.Flags != want || b.Flags != want {
			t.Errorf("offers of %x gave keys with the flags %x and %x, or keys that differ", flags, a.Flags, b.Flags)
		}
	}
}

func TestAHybridKeyNeedsBothSecrets(t *testing.T) {
	for name, forget := range map[string]func(*Handshake){
		"ML-KEM": func(h *Handshake) { clear(h.kemSecret) },
		"X25519": func(h *Handshake) { h.private = must(ecdh.X25519().GenerateKey(nil)) },
	} {
		low, high := rings(protocol.Hybrid, protocol.Hybrid)
		opened := must(low.Open(1))
		answered := must(high.Answer(2, opened.Offer))
		if forget(answered); paired(must(opened.Finish(answered.Offer)), must(answered.Finish(opened.Offer))) {
			t.Errorf("the key was found without the secret of %s", name)
		}
	}
}

func TestAChangedOfferGivesNoKey(t *testing.T) {
	keep := func(*protocol.KeyOffer) {}
	downgrade := func(o *protocol.KeyOffer) { o.Flags, o.KEM = o.Flags&^protocol.Hybrid, nil }
	// The last bytes of a key are its seed, which may have any value.
	alter := func(o *protocol.KeyOffer) { o.KEM = slices.Clone(o.KEM); o.KEM[len(o.KEM)-1]++ }
	for i, changes := range [][2]func(*protocol.KeyOffer){{downgrade, keep}, {keep, downgrade}, {downgrade, downgrade}, {alter, keep}, {keep, alter}} {
		low, high := rings(protocol.Hybrid, protocol.Hybrid)
		opened := must(low.Open(1))
		offer := opened.Offer
		changes[0](&offer)
		answered, reply := answer(high, offer)
		if changes[1](&reply); paired(must(opened.Finish(reply)), answered) {
			t.Errorf("the ends share a key after change %d", i)
		}
	}
}
