package compat035

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/mudler/edgevpn/pkg/blockchain"
)

const (
	// timestampLayout is Go's default for a time, which is what a block has.
	timestampLayout = "2006-01-02 15:04:05.999999999 -0700 MST"
	// freshFor is how old a stored block may be for its bare values to be taken.
	// They become new writes, and would undo what has been written since.
	freshFor = 24 * time.Hour
)

// ReadStored returns the newest block in a directory of 0.35's --ledger-state,
// or nil if there is none.
func ReadStored(dir string) (*blockchain.Block, error) {
	text, err := os.ReadFile(filepath.Join(dir, "index"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	index, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil {
		return nil, fmt.Errorf("%s holds no number", filepath.Join(dir, "index"))
	}
	f, err := os.Open(filepath.Join(dir, strconv.Itoa(index)))
	if err != nil {
		return nil, err
	}
	defer f.Close()
	b, err := readBlock(f)
	if err != nil {
		return nil, fmt.Errorf("%s holds no block: %w", f.Name(), err)
	}
	return &b, nil
}

// restore takes into a new ledger what its peers would not announce again.
func (w *Wire) restore(b blockchain.Block) {
	var signed, bare []blockchain.Keyed
	for k := range entries(b) {
		switch {
		case w.ledger.Policy(k.Bucket).OwnerOf != nil:
		case k.Bare(), isZoneBucket(k.Bucket) && !k.Deleted: // a zone grows from the node's own word alone
			bare = append(bare, k)
		default:
			signed = append(signed, k)
		}
	}
	w.offer(w.self, signed)
	if at, _ := time.Parse(timestampLayout, b.Timestamp); len(bare) > 0 && time.Since(at) > freshFor {
		w.log.Warn("the trust zone and the unsigned values in --ledger-state are over a day old, and are left there", zap.Int("values", len(bare)))
		return
	}
	w.adopt(bare)
}
