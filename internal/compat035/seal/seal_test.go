package seal

import (
	"bytes"
	"errors"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/mudler/edgevpn/internal/vectors"
	"github.com/mudler/edgevpn/pkg/config/token"
)

func example() Window {
	otp := token.OTP{Key: "example", Interval: 360, Length: 43}
	return At(token.Network{RoomName: otp.Key, OTP: token.OTPs{Crypto: otp}}, time.Unix(1700000000, 0))
}

func TestWorkedExample(t *testing.T) {
	want := Window{
		LedgerTopic: "63d334ce2258a773ef8650ba3f13ec70", PublicTopic: "eb920afbf56db1d13167452a8d3d9bd1",
		key: "63d334ce2258a773ef8650ba3f13ec70",
	}
	if got := example(); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestRecordings(t *testing.T) {
	for _, r := range []vectors.Recording{vectors.Signed(t), vectors.Bare(t)} {
		w := At(vectors.Network(t), r.Time())
		if want := (Window{r.LedgerTopic, r.PublicTopic, r.SealingKey}); w != want {
			t.Fatalf("got %+v, want %+v", w, want)
		}
		if m, err := w.Open([]byte(r.LedgerEnvelope)); err != nil || m.Annotations != nil {
			t.Errorf("the ledger's envelope: %+v, %v", m.Annotations, err)
		}
	}
}

// With the nonce set aside, what we seal is the recorded envelope again.
func TestSealsAsRecorded(t *testing.T) {
	r := vectors.Signed(t)
	w := At(vectors.Network(t), r.Time())
	sealed := regexp.MustCompile(`^\{"Message":"[0-9a-f]+"`)
	for _, recorded := range []string{r.LedgerEnvelope, r.ChallengeEnvelope} {
		m, err := w.Open([]byte(recorded))
		if err != nil {
			t.Fatal(err)
		}
		if recorded == r.ChallengeEnvelope && string(m.Text) != r.ChallengeText {
			t.Errorf("the challenge is %q", m.Text)
		}
		ours := string(w.Seal(m.Text, m.Annotations))
		if len(ours) != len(recorded) || sealed.ReplaceAllString(ours, "") != sealed.ReplaceAllString(recorded, "") {
			t.Errorf("got\n%s\nwant the like of\n%s", ours, recorded)
		}
		if again, err := w.Open([]byte(ours)); err != nil || !bytes.Equal(again.Text, m.Text) || again.Nonce == m.Nonce {
			t.Errorf("our own envelope opens as %+v, %v", again, err)
		}
	}
}

func TestOpenRefusesOtherKeys(t *testing.T) {
	network := token.Generate(360)
	windows := Around(network, time.Unix(1700000000, 0))
	data := string(windows[0].Seal([]byte("text"), nil))
	for name, attempt := range map[string]struct {
		Window
		data string
	}{
		"the window before": {windows[1], data},
		"the window after":  {windows[2], data},
		"another network":   {example(), data},
		"a longer text":     {windows[0], strings.Replace(data, `":"`, `":"00`, 1)},
		"less than a nonce": {windows[0], `{"Message":"00"}`},
	} {
		if _, err := attempt.Open([]byte(attempt.data)); !errors.Is(err, ErrUnsealed) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func FuzzOpen(f *testing.F) {
	w := example()
	f.Add(w.Seal([]byte("text"), &Annotations{Signature: "s"}))
	f.Add([]byte(`{"Message":"","Annotations":{"sigs":1}}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		if m, err := w.Open(data); err == nil && string(m.Text) != "text" {
			t.Errorf("a text that was never sealed: %q", m.Text)
		}
	})
}
