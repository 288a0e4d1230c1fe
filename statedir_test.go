package edgevpn

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/mudler/edgevpn/internal/platform"
)

func TestWindowsKeepsStateInItsUsualPlaceUnlessAnEarlierReleaseHasSome(t *testing.T) {
	home := t.TempDir()
	t.Setenv("XDG_STATE_HOME", filepath.Join(home, "state"))
	t.Setenv("LOCALAPPDATA", filepath.Join(home, "Local"))
	usual, former := filepath.Join(home, "Local", "EdgeVPN"), filepath.Join(home, "state", "edgevpn")
	for _, step := range []struct{ made, want string }{{home, usual}, {former, former}, {usual, usual}} {
		if err := os.MkdirAll(step.made, 0o700); err != nil {
			t.Fatal(err)
		}
		if got, err := defaultStateDir(platform.Windows, false); got != step.want {
			t.Errorf("once %s exists, state is in %s (%v)", step.made, got, err)
		}
	}
	if got, err := defaultStateDir(platform.Linux, false); got != former {
		t.Errorf("on Linux, state is in %s (%v)", got, err)
	}
}
