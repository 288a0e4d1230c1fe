package utils

import (
	"regexp"
	"testing"
)

func TestRandStringRunes(t *testing.T) {
	const n = 10_000 // enough that a character is missing once in 10^68 runs
	text, seen := RandStringRunes(n), map[rune]bool{}
	for _, r := range text {
		seen[r] = true
	}
	if len(text) != n || len(seen) != 62 || !regexp.MustCompile(`^[a-zA-Z0-9]+$`).MatchString(text) {
		t.Errorf("got %d characters of %d kinds: %.80s", len(text), len(seen), text)
	}
	if text == RandStringRunes(n) || RandStringRunes(0)+RandStringRunes(-1) != "" {
		t.Error("two results are the same, or one is longer than was asked")
	}
}
