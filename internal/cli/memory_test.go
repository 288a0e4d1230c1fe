package cli

import "testing"

func TestTheHeapGrowsMuchWhileItIsSmallAndLittleOnceItIsLarge(t *testing.T) {
	for live, want := range map[uint64]int{0: 300, 8 << 20: 200, 16 << 20: 125, 40 << 20: 50, 1 << 30: 18} {
		if got := growthPercent(live); got != want {
			t.Errorf("%d live bytes grow by %d%%, want %d%%", live, got, want)
		}
	}
}
