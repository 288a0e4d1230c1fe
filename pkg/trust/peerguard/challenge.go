package peerguard

import (
	"crypto/ecdsa"
	"crypto/rand"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/node/link"
	"github.com/mudler/edgevpn/pkg/protocol"
)

const (
	nonceSize = 32
	// maxAnswers bounds the answers under keys that are not authorised. They are
	// kept because the key may be authorised while the link is up.
	maxAnswers = 4096
	// maxAllAnswers bounds the others too. A peer whose answer has made way answers again with its next link.
	maxAllAnswers = 4 * maxAnswers
)

// answerDigest is what a peer signs. It is good for one challenge, from one peer to one other.
func (z *Zone) answerDigest(answerer, challenger peer.ID, nonce []byte) []byte {
	return digest("edgevpn peerguard answer v1", string(z.network[:]), string(answerer), string(challenger), string(nonce))
}

// Vet challenges a peer and answers its challenge. It fails if either refuses the other.
func (z *Zone) Vet(stream protocol.AdmissionStream, p peer.ID) error {
	nonce := make([]byte, nonceSize)
	rand.Read(nonce)
	challenge, err := stream.Exchange(protocol.AdmissionMessage{Nonce: nonce}, protocol.MaxLinkFrame)
	if err != nil {
		return err
	}
	var ours protocol.AdmissionMessage
	if z.config.Key != nil {
		ours.Key = []byte(z.own)
		if ours.Signature, err = ecdsa.SignASN1(rand.Reader, z.config.Key, z.answerDigest(z.self, p, challenge.Nonce)); err != nil {
			return err
		}
	}
	answer, err := stream.Exchange(ours, protocol.MaxLinkFrame)
	if err != nil {
		return err
	}
	key := publicKey(answer.Key)
	if !key.verifies(z.answerDigest(p, z.self, nonce), answer.Signature) {
		key = ""
	}
	z.noteAnswer(p, key)

	ours = protocol.AdmissionMessage{}
	refusal := z.Admit(p)
	if refusal != nil {
		ours.Refusal = protocol.AdmissionNotInTrustZone
	}
	verdict, err := stream.Exchange(ours, protocol.MaxLinkFrame)
	if verdict.Refusal != "" {
		z.refusedAt.Store(new(time.Now()))
		return link.ErrRefused
	} else if err != nil {
		return err
	}
	return refusal
}

// Decline is Vet for a node without PeerGuard: it has no key, and refuses nobody.
func Decline(stream protocol.AdmissionStream, p peer.ID) error {
	return New(Config{}, protocol.NetworkID{}, "", nil).Vet(stream, p)
}

// noteAnswer records the key with which a peer has just answered, or "" for none.
func (z *Zone) noteAnswer(p peer.ID, key publicKey) {
	z.mu.Lock()
	defer z.mu.Unlock()
	if z.answers[p] == key {
		return
	}
	for other, theirs := range z.answers {
		if len(z.answers) < maxAnswers {
			break
		} else if !z.keys[theirs] || len(z.answers) >= maxAllAnswers {
			delete(z.answers, other)
		}
	}
	if delete(z.answers, p); key != "" {
		z.answers[p] = key
	}
	wake.Up(z.wake)
}
