package peerguard

import (
	"bytes"
	"io"
	"net"
	"strconv"
	"sync"
	"testing"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/protocol"
)

func newConfig(t *testing.T) (c Config, public string) {
	private, public, err := GenerateKey()
	if err == nil {
		c.Key, err = ParseAuth(`{'ECDSA': {'private_key': '` + private + `'}}`)
	}
	if err != nil {
		t.Fatal(err)
	}
	c.Gate = true
	return c, public
}

func newZone(c Config, self peer.ID) *Zone { return New(c, protocol.NetworkID{}, self, zap.NewNop()) }

// meet has dialler prove itself to listener, which takes it for as. It returns what the dialler sent.
func meet(dialler, listener *Zone, as peer.ID) (sent []byte, verdict error) {
	near, far := net.Pipe()
	var heard bytes.Buffer
	var dial sync.WaitGroup
	dial.Go(func() { _ = dialler.Vet(protocol.AdmissionStream{Stream: near, Dialler: true}, listener.self) })
	verdict = listener.Vet(protocol.AdmissionStream{Stream: duplex{io.TeeReader(far, &heard), far}}, as)
	dial.Wait()
	return heard.Bytes(), verdict
}

type duplex struct {
	io.Reader
	io.Writer
}

func TestAnswersCannotBeReplayedOrPassedOn(t *testing.T) {
	c, _ := newConfig(t)
	gate, member := newZone(c, "gate"), newZone(c, "member")
	recording, err := meet(member, gate, "member")
	if err != nil {
		t.Fatalf("a peer with an authorised key: %v", err)
	}
	for _, as := range []peer.ID{"member", "intruder"} {
		if gate.Vet(protocol.AdmissionStream{Stream: duplex{bytes.NewReader(recording), io.Discard}}, as) == nil {
			t.Errorf("a recorded answer admits %s", string(as))
		}
	}
	if _, err := meet(member, gate, "intruder"); err == nil {
		t.Error("a peer that passes the challenge on to a member is admitted")
	}
}

func TestOnlyTheZoneExtendsTheZone(t *testing.T) {
	own, _ := newConfig(t)
	friend, friendsKey := newConfig(t)
	intruder, intrudersKey := newConfig(t)
	gate := newZone(own, "gate")
	authorise := func(by peer.ID, key string) blockchain.Record {
		return blockchain.Record{Bucket: protocol.TrustKeysBucket, Key: "ecdsa_" + string(by), Value: blockchain.Data(strconv.Quote(key)), Owner: by}
	}
	check := func(c Config, id peer.ID, want bool, keys ...blockchain.Record) {
		t.Helper()
		gate.membership, c.Gate = gate.evaluate(keys, nil, nil), false
		_, err := meet(newZone(c, id), gate, id)
		mayWrite := gate.Permit(blockchain.Entry{Bucket: protocol.TrustKeysBucket, Owner: id}) == nil
		if admitted := err == nil; admitted != want || mayWrite != want {
			t.Errorf("%s is admitted: %t, and may add keys: %t", string(id), admitted, mayWrite)
		}
	}
	check(friend, "friend", true, authorise("gate", friendsKey))
	check(intruder, "intruder", false, authorise("gate", friendsKey), authorise("intruder", intrudersKey))
	check(intruder, "intruder", true, authorise("gate", friendsKey), authorise("friend", intrudersKey))
	check(friend, "friend", false, authorise("friend", friendsKey))
}

func TestRelaxedGateClosesWithTheSecondMember(t *testing.T) {
	c, _ := newConfig(t)
	c.Relaxed = true
	gate := newZone(c, "gate")
	if err := gate.Admit("anybody"); err != nil {
		t.Errorf("while the zone is empty: %v", err)
	}
	_, _ = meet(newZone(c, "member"), gate, "member")
	gate.membership = gate.evaluate(nil, nil, nil)
	if gate.Admit("anybody") == nil {
		t.Error("the gate stays open although the zone has a second member")
	}
}

func TestAutoCleanRemovesOnlyTheDead(t *testing.T) {
	newPeer := func() (crypto.PrivKey, peer.ID) {
		key, _, _ := crypto.GenerateEd25519Key(nil)
		id, _ := peer.IDFromPrivateKey(key)
		return key, id
	}
	key, self := newPeer()
	_, gone := newPeer()
	ledger, err := blockchain.Open(blockchain.Config{Key: key, Mode: blockchain.Enforce, Logger: zap.NewNop()})
	if err != nil {
		t.Fatal(err)
	}
	defer ledger.Close()
	ledger.Add(protocol.TrustZoneBucket, map[string]any{self.String(): "", gone.String(): ""})
	newZone(Config{}, self).clean(ledger)
	if listed := ledger.Bucket(protocol.TrustZoneBucket); len(listed) != 2 {
		t.Errorf("without the option, the list is %+v", listed)
	}
	newZone(Config{AutoClean: true}, self).clean(ledger)
	if listed := ledger.Bucket(protocol.TrustZoneBucket); len(listed) != 1 || listed[0].Key != self.String() {
		t.Errorf("with it, the list is %+v", listed)
	}
}
