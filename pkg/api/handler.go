package api

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/blockchain"
)

// handler answers a request, or returns an error before it has written anything.
type handler func(http.ResponseWriter, *http.Request) error

func (h handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if err := h(w, r); err != nil {
		writeProblem(w, err)
	}
}

func writeProblem(w http.ResponseWriter, err error) {
	status := http.StatusInternalServerError
	if failure, ok := errors.AsType[*statusError](err); ok {
		status = failure.status
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = reply(w, types.Problem{Message: err.Error()})
}

type statusError struct {
	error
	status int
}

func (e *statusError) Unwrap() error { return e.error }

// fail gives err the status with which it is to be answered.
func fail(status int, err error) error { return &statusError{err, status} }

// refused gives a status to the error of a ledger write.
func refused(err error) error {
	if errors.Is(err, blockchain.ErrStorage) {
		return fail(http.StatusInsufficientStorage, err)
	}
	return fail(http.StatusConflict, err)
}

// reply answers with v as JSON.
func reply[T any](w http.ResponseWriter, v T) error {
	body, err := json.Marshal(v)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(append(body, '\n')) // a client that has left needs no answer
	return nil
}

// readBody reads a request's body, within the limits of size and time.
func readBody(r *http.Request, limit int64) ([]byte, error) {
	body, err := io.ReadAll(http.MaxBytesReader(nil, r.Body, limit))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return nil, fail(http.StatusRequestEntityTooLarge, fmt.Errorf("the body is over the limit of %d bytes", limit))
	} else if err != nil {
		return nil, fail(http.StatusBadRequest, fmt.Errorf("the body did not arrive: %w", err))
	}
	return body, nil
}

// decode reads a request's JSON body.
func decode[T any](r *http.Request) (T, error) {
	var v T
	body, err := readBody(r, MaxBodySize)
	if err != nil {
		return v, err
	}
	if err := json.Unmarshal(body, &v); err != nil {
		return v, fail(http.StatusBadRequest, fmt.Errorf("the body is not the JSON that this route takes: %w", err))
	}
	return v, nil
}

// limitBodyTime keeps a client from holding a connection with a body that
// never ends. The server lifts the deadline once the body has been read.
func limitBodyTime(w http.ResponseWriter, r *http.Request) {
	if r.ContentLength != 0 {
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(requestTimeout))
	}
}

// orEmpty makes a nil list encode as [].
func orEmpty[T any](list []T) []T {
	if list == nil {
		return []T{}
	}
	return list
}
