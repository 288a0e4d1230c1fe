package routes

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/mudler/edgevpn/pkg/node/state"
)

func TestTheRecordOfABlockOpensWholeOrNotAtAll(t *testing.T) {
	for text, want := range map[string]error{
		`{"version":1,"data":{"interface":"edgevpn0","subnets":["10.20.0.0/16"],"attached":[{"prefix":"10.9.0.0/24","interface":"eth0"}]}}`: nil,
		`{"version":1,"data":{"exit":true,"subnets":[""]}}`:  state.ErrDamaged,
		`{"version":1,"data":{"exit":true,"attached":[{}]}}`: state.ErrDamaged,
		`{"version":1,"data":{"exit":tr`:                     state.ErrDamaged,
		`{"version":2,"data":{"exit":true}}`:                 state.ErrVersion,
	} {
		dir := t.TempDir()
		if err := os.WriteFile(filepath.Join(dir, blockFile), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		b, err := OpenBlock(dir)
		if _, accepted := b.accepted()[prefix("10.20.0.0/16")]; !errors.Is(err, want) || accepted != (want == nil) || b.Diverts() != accepted {
			t.Errorf("%s opens as %+v, with the error %v", text, b.record, err)
		}
	}
}
