package limit

import (
	"slices"
	"testing"
)

func TestCounterHoldsBothLimitsAndForgetsIdleClients(t *testing.T) {
	var c Counter[rune]
	var got []bool
	for _, client := range "aaabc" {
		got = append(got, c.Acquire(client, 2, 3))
	}
	if want := []bool{true, true, false, true, false}; !slices.Equal(got, want) {
		t.Errorf("acquired %v, want %v", got, want)
	}
	if c.Release('b'); len(c.byClient) != 1 || !c.Acquire('c', 2, 3) {
		t.Errorf("after a release: %v", c.byClient)
	}
}
