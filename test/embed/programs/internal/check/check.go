// Package check ends a program at the first thing that is not as it should be.
package check

import (
	"log"
	"reflect"
	"time"
)

// OK fails on an error.
func OK(what string, err error) {
	if err != nil {
		log.Fatalf("%s: %v", what, err)
	}
}

// Must returns v, or fails on the error.
func Must[T any](v T, err error) T {
	if err != nil {
		log.Panic(err)
	}
	return v
}

// Equal fails unless the two are the same.
func Equal[T any](what string, got, want T) {
	if !reflect.DeepEqual(got, want) {
		log.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}

// Wait asks until the answer is yes, and fails after a minute.
func Wait(what string, done func() bool) {
	for poll, deadline := time.Tick(10*time.Millisecond), time.After(time.Minute); !done(); {
		select {
		case <-poll:
		case <-deadline:
			log.Fatalf("gave up waiting for %s", what)
		}
	}
}
