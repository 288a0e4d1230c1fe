package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/pkg/api"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/config"
	"github.com/mudler/edgevpn/pkg/health"
	"github.com/mudler/edgevpn/pkg/node/state"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services/dns"
)

// acceptLegacyFlags lets every command that may run a node take the flags of EdgeVPN 0.35.
func acceptLegacyFlags(app *cli.App) {
	app.Flags = config.WithLegacyFlags(app.Flags)
	for _, command := range app.Commands {
		if findFlag(&cli.Command{Flags: command.Flags}, "ownership") != nil {
			command.Flags = config.WithLegacyFlags(command.Flags)
		}
	}
}

// noteIgnoredFlags says, once, which of them were given in vain.
func noteIgnoredFlags(c *cli.Context, log *zap.Logger) {
	if ignored := config.IgnoredFlags(c); len(ignored) > 0 {
		log.Info("these flags of EdgeVPN 0.35 have no effect, and can be dropped", zap.Strings("flags", ignored))
	}
}

// adoptCachedKey gives the node the identity that --privkey-cache names, if any.
func (d *daemon) adoptCachedKey(dir *state.Dir, folder string) error {
	if folder == "" {
		return nil
	}
	held, err := dir.AdoptCachedKey(folder)
	if errors.Is(err, state.ErrKeyInUse) {
		d.log.Warn("another edgevpn is running with the cached key, so this one has an identity of its own", zap.String("directory", folder))
		return nil
	} else if err == nil {
		d.own(held)
	}
	return err
}

// namesWarner is a resolver that tells a host which served DNS under 0.35, where
// any name could be published, of the names that it no longer answers.
type namesWarner struct {
	*dns.Resolver
	d        *daemon
	settings dns.Config
}

func (w namesWarner) Warnings() []health.Warning {
	warnings := w.Resolver.Warnings()
	if w.settings.Listen == dns.DefaultListen() || w.d.node.Legacy().Peers() == nil {
		return warnings
	}
	directory := w.d.names.Directory()
	domains := slices.Concat(w.settings.Allow, directory.Suffixes)
	for _, n := range directory.Names {
		if !slices.ContainsFunc(domains, func(domain string) bool { return strings.HasSuffix("."+n.Name, "."+domain) }) {
			return append(warnings, health.Warning{Code: "legacy-dns", Message: fmt.Sprintf(
				"%s is published, but a name outside %s resolves only in a domain that this node allows: if it is yours, add --dns-allow %s",
				n.Name, protocol.Domain, strings.TrimPrefix(n.Name, "*."))})
		}
	}
	return warnings
}

// describeRollout answers whether it is safe to enforce, and lists who is in the way.
func describeRollout(t *table, s api.Status) {
	r := s.Rollout
	if r == nil {
		return
	}
	verdict := "safe to enforce"
	switch enforcing := s.Ownership == blockchain.Enforce.String(); {
	case enforcing && r.SafeToEnforce:
		verdict = "enforcing"
	case enforcing:
		verdict = "enforcing too early"
	case !r.SafeToEnforce:
		verdict = "not safe to enforce yet"
	}
	t.row("rollout", fmt.Sprintf("%s; peers on EdgeVPN 0.35: %d", verdict, len(r.Peers)))
	for _, b := range r.InTheWay {
		t.row("in the way", fmt.Sprintf("%s (%s): %s", cmp.Or(b.Name, "a peer"), b.ID, b.Reason))
	}
}
