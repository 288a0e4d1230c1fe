// Package cli is the edgevpn command: its commands, their help and their output.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/internal/text"
)

// errSilent is from a command that has printed its answer, which was no.
var errSilent = errors.New("the answer is no")

// answerStatus is errSilent with an exit status that says which no it was.
type answerStatus int

func (answerStatus) Error() string { return errSilent.Error() }

// Main carries out the command line of this process, and returns its exit status.
func Main() int {
	// quic-go would print this advice past our logger, and the socket is not its own.
	_ = os.Setenv("QUIC_GO_DISABLE_RECEIVE_BUFFER_WARNING", "true")

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal kills
	return platform.RunMain(ctx, exitStatus)
}

func exitStatus(ctx context.Context) int {
	if err := run(ctx, os.Args[1:], os.Stdout, os.Stderr); err != nil {
		if status, ok := errors.AsType[answerStatus](err); ok {
			return int(status)
		}
		if !errors.Is(err, errSilent) {
			fmt.Fprintln(os.Stderr, "edgevpn:", text.Plain(strings.ReplaceAll(withBlockAdvice(err).Error(), "\n", "; ")))
		}
		return 1
	}
	return 0
}
