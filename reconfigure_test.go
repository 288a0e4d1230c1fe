package edgevpn

import (
	"errors"
	"io"
	"strings"
	"testing"

	"go.uber.org/zap"

	"github.com/mudler/edgevpn/pkg/config/token"
)

func TestARollbackRestoresAllThatItCanAndNamesTheRest(t *testing.T) {
	old := Config{Token: token.Generate(token.DefaultInterval), Name: "old"}
	next := old
	next.Name = "new"

	runs, refuses := map[string]string{}, map[string]string{} // a Config's name, by service
	d := &Daemon{config: old.snapshot(), log: zap.NewNop(), level: zap.NewAtomicLevel()}
	for _, name := range []string{"first", "second", "third"} {
		d.reloader.services = append(d.reloader.services, reloadable{
			settings: func(c Config) any { return c.Name },
			start: func(c Config) (io.Closer, error) {
				if delete(runs, name); refuses[name] == c.Name {
					return nil, errors.New(name + " has lost its port")
				}
				runs[name] = c.Name
				return nil, nil
			},
		})
	}
	if err := d.Reconfigure(old); err != nil {
		t.Fatal(err)
	}
	fails := func(c Config, first, warning string) {
		t.Helper()
		if d.Reconfigure(c) == nil {
			t.Fatal("the reload has succeeded")
		}
		if runs["first"] != first || runs["second"] != "old" || runs["third"] != "old" {
			t.Errorf("the services run with %v", runs)
		}
		w := d.reloader.Warnings()
		if len(w) != 1 || !strings.Contains(w[0].Message, warning) || strings.Contains(w[0].Message, "still hold") != (first == "old") {
			t.Errorf("the warnings are %v, want one with %q", w, warning)
		}
	}

	refuses["third"], refuses["first"] = "new", "old"
	fails(next, "", "first has lost its port")
	fails(Config{}, "", "first has lost its port")
	delete(refuses, "first")
	fails(Config{}, "old", "there is no token")
}
