package public

import (
	"net"
	"sync/atomic"
	"testing"

	"github.com/miekg/dns"
)

// questionsUntilDone has a name server go through answers, and returns how many of them the wait took.
func questionsUntilDone(t *testing.T, answers ...string) int {
	const name = "_acme-challenge.corp.example."
	socket, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer socket.Close()
	var asked atomic.Int32
	server := dns.Server{PacketConn: socket, Handler: dns.HandlerFunc(func(w dns.ResponseWriter, question *dns.Msg) {
		text := answers[min(int(asked.Add(1)), len(answers))-1]
		if text == "" {
			_, _ = w.Write([]byte{0}) // fails the question as silence would, but at once
			return
		}
		answer := new(dns.Msg).SetReply(question)
		answer.Authoritative = true
		answer.Answer = []dns.RR{&dns.TXT{Hdr: dns.RR_Header{Name: name, Rrtype: dns.TypeTXT, Class: dns.ClassINET}, Txt: []string{text}}}
		_ = w.WriteMsg(answer)
	})}
	go func() { _ = server.ActivateAndServe() }() // until the socket is closed
	awaitProof(t.Context(), socket.LocalAddr().String(), name, "proof")
	return int(asked.Load())
}

func TestALostAnswerDoesNotEndTheWaitForANameServer(t *testing.T) {
	t.Parallel()
	if asked := questionsUntilDone(t, "", "stale", "proof"); asked < 3 {
		t.Errorf("the wait ended after %d questions, before the server had the proof", asked)
	}
}

func TestANameServerOutOfReachIsNotWaitedFor(t *testing.T) {
	t.Parallel()
	if asked := questionsUntilDone(t, "", "", "", "proof"); asked > maxUnanswered {
		t.Errorf("it was asked %d times", asked)
	}
}
