package services

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"

	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/internal/text"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// Refusal is a failure with a reason that can travel to the other end of a stream.
type Refusal = protocol.Refusal

// Refuse returns a *Refusal with a formatted reason.
func Refuse(code protocol.RefusalCode, format string, args ...any) error {
	return &Refusal{Code: code, Reason: fmt.Sprintf(format, args...)}
}

// CodeOf returns the code of the Refusal in err, or "" if it holds none.
func CodeOf(err error) protocol.RefusalCode {
	if r, ok := errors.AsType[*Refusal](err); ok {
		return r.Code
	}
	return ""
}

// maxReason keeps a verdict inside protocol.MaxStreamFrame even if JSON escapes every character.
const maxReason = 600

// verdictOf turns nil into an acceptance and an error into a refusal.
func verdictOf(err error) protocol.Verdict {
	if err == nil {
		return protocol.Verdict{}
	}
	return protocol.Verdict{Code: cmp.Or(CodeOf(err), protocol.RefusedInvalid), Reason: fmt.Sprintf("%.*s", maxReason, err)}
}

// errorOf undoes verdictOf. The reason is a peer's text on its way to a terminal or an HTTP response.
func errorOf(v protocol.Verdict) error {
	if v.Code == "" {
		return nil
	}
	return &Refusal{Code: v.Code, Reason: text.Plain(fmt.Sprintf("%.*s", maxReason, v.Reason))}
}

// WriteVerdict accepts a request if refusal is nil, and otherwise tells the caller why not.
func WriteVerdict(w io.Writer, refusal error) error {
	return protocol.WriteFrame(w, verdictOf(refusal))
}

// ReadVerdict returns nil for an acceptance, a *Refusal for a refusal, or the error that kept it from being read.
func ReadVerdict(r io.Reader) error {
	_, err := readVerdict(r)
	return err
}

func readVerdict(r io.Reader) (ticket string, err error) {
	v, err := protocol.ReadFrame[protocol.Verdict](r, protocol.MaxStreamFrame)
	if err != nil {
		return "", fmt.Errorf("no answer from the owner: %w", err)
	}
	return v.Ticket, errorOf(v)
}

// DialRefusal explains to a caller why a dial made on its behalf failed, as "SUBJECT: cause". It leaves out the
// addresses of the dialler's own network, which the errors of package net are full of.
func DialRefusal(subject string, err error) error {
	if r, ok := errors.AsType[*Refusal](err); ok {
		return Refuse(r.Code, "%s: %s", subject, r.Reason)
	}
	if dns, ok := errors.AsType[*net.DNSError](err); ok {
		if dns.IsNotFound {
			return Refuse(protocol.RefusedTarget, "%s: no such host", subject)
		}
		return Refuse(protocol.RefusedNoRoute, "%s: the name could not be resolved", subject)
	}
	switch errno := platform.Errno(err); errno {
	case 0:
		return Refuse(protocol.RefusedNoAnswer, "%s: no answer", subject)
	case syscall.ECONNREFUSED:
		return Refuse(protocol.RefusedClosedPort, "%s: %v", subject, errno)
	case syscall.ENETUNREACH:
		return Refuse(protocol.RefusedNoRoute, "%s: %v", subject, errno)
	case syscall.EHOSTUNREACH, syscall.ETIMEDOUT:
		return Refuse(protocol.RefusedNoAnswer, "%s: %v", subject, errno)
	default:
		return Refuse(protocol.RefusedTarget, "%s: %v", subject, errno)
	}
}
