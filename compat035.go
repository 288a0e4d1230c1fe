package edgevpn

import (
	"errors"
	"fmt"
	"slices"

	"go.uber.org/zap"

	"github.com/mudler/edgevpn/internal/compat035"
	"github.com/mudler/edgevpn/pkg/health"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/node/state"
	"github.com/mudler/edgevpn/pkg/services/dns"
)

// wire returns the option that attaches 0.35's protocols to a node, or nil if they are off.
func (c Compat035) wire() (_ node.Option, err error) {
	if c.Off {
		return nil, nil
	}
	settings := compat035.Settings{Broadcast: c.Broadcast, Present: c.Present}
	if c.LedgerState != "" {
		if settings.Stored, err = compat035.ReadStored(c.LedgerState); err != nil {
			return nil, fmt.Errorf("cannot read --ledger-state (%w): drop that flag, since the ledger is now kept in --state-dir", err)
		}
	}
	return node.WithWire(compat035.New(settings)), nil
}

// CheckLedgerState returns the error that [Start] would, if LedgerState cannot be read.
func (c Compat035) CheckLedgerState() error {
	_, err := c.wire()
	return err
}

// adoptCachedKey gives the node the identity that 0.35 left, if it is to have that.
func (a *assembly) adoptCachedKey() error {
	folder := a.config.Compat035.KeyCache
	if folder == "" {
		return nil
	}
	held, err := a.dir.AdoptCachedKey(folder)
	if errors.Is(err, state.ErrKeyInUse) {
		a.log.Warn("another edgevpn is running with the cached key, so this one has an identity of its own", zap.String("directory", folder))
		return nil
	} else if err == nil {
		a.own(held)
	}
	return err
}

// unresolvedNames035 tells a host which served DNS under 0.35, where any name
// could be published, of the names that it no longer answers.
func (d *Daemon) unresolvedNames035(settings dns.Config) []health.Warning {
	if settings.Listen == dns.DefaultListen() {
		return nil
	}
	directory := d.names.Directory()
	var published []string
	for _, n := range directory.Names {
		published = append(published, n.Name)
	}
	return compat035.NameWarnings(node.PartsOf(d.node).Wire, published, slices.Concat(settings.Allow, directory.Suffixes))
}
