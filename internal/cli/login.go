package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/internal/text"
	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/config/token"
	"github.com/mudler/edgevpn/pkg/trust"
	"github.com/mudler/edgevpn/pkg/trust/sso"
)

const (
	signInPatience    = 15 * time.Minute
	admissionPatience = time.Minute
)

func loginCommand() *cli.Command {
	return &cli.Command{
		Name: "login", Usage: "sign in through a browser, to join a managed network or to stay in it",
		Description: "The daemon must be running, with the token from `edgevpn network token`. The browser may be another machine's.",
		UsageText:   "sudo edgevpn login",
		Flags:       clientFlags(&cli.StringFlag{Name: "issuer", Usage: "sign in at the issuer whose `URL` has this text, if the network has several"}),
		Action:      asAdmin(0, 0, login),
	}
}

// signIns lists where people sign in, for a token to carry to nodes that have no policy yet.
func (d *adminClient) signIns() (all []token.Login) {
	for _, p := range d.Roster().Providers() {
		if !p.ForWorkloads() {
			all = append(all, token.Login{Issuer: p.Issuer, Client: p.Client, ClientSecret: p.ClientSecret, Scopes: p.Scopes})
		}
	}
	return all
}

func (d *adminClient) chooseIssuer() (sso.Provider, error) {
	offered := d.signIns()
	// The policy of a node that is no member may be older than its token.
	if _, isMember := d.Roster().Member(d.Self()); !isMember {
		network, err := trust.ReadToken(d.slot)
		if err != nil {
			return sso.Provider{}, err
		} else if network.Login != nil {
			offered = network.Login
		}
	}
	if offered == nil {
		return sso.Provider{}, errors.New("this node knows of no way to sign in: once the policy has a `login` section, start it with the token that `edgevpn network token` prints")
	}
	var issuers []string
	for _, l := range offered {
		issuers = append(issuers, l.Issuer)
	}
	offered = slices.DeleteFunc(offered, func(l token.Login) bool {
		return !strings.Contains(l.Issuer, strings.TrimSpace(d.cli.String("issuer")))
	})
	if len(offered) != 1 {
		return sso.Provider{}, fmt.Errorf("choose one of the network's issuers with --issuer: %s", strings.Join(issuers, ", "))
	}
	l := offered[0]
	return sso.Provider{Issuer: l.Issuer, Client: l.Client, ClientSecret: l.ClientSecret, Scopes: l.Scopes}, nil
}

func login(d *adminClient, _ []string) error {
	if m, isMember := d.Roster().Member(d.Self()); isMember && m.Until == 0 {
		d.say("this node's membership does not end, so it needs no sign-in")
		return nil
	}
	provider, err := d.chooseIssuer()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(d.cli.Context, signInPatience)
	defer cancel()
	signIn, err := sso.Begin(ctx, provider, sso.Binding(d.Roster().Network().ID, d.Self()))
	if err != nil {
		return err
	}
	idToken, err := awaitBrowser(ctx, d.cli, signIn)
	if err != nil {
		return err
	} else if err := d.daemon.Login(ctx, idToken); err != nil {
		return err
	}
	return d.awaitAdmission(idToken)
}

// awaitBrowser takes the issuer's answer from a browser on this machine, or pasted from one elsewhere.
func awaitBrowser(ctx context.Context, c *cli.Context, signIn *sso.SignIn) (string, error) {
	type outcome struct {
		token string
		err   error
	}
	done := make(chan outcome, 1)
	finish := func(address string) error {
		token, err := signIn.Finish(ctx, address)
		if !errors.Is(err, sso.ErrOtherSignIn) {
			select {
			case done <- outcome{token, err}:
			default:
			}
		}
		return err
	}
	// Where the port is taken, pasting still works.
	if listener, err := new(net.ListenConfig).Listen(ctx, "tcp", sso.Callback); err == nil {
		server := &http.Server{ReadHeaderTimeout: admissionPatience, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if err := finish(r.URL.String()); err != nil {
				http.Error(w, err.Error(), http.StatusBadRequest)
			} else {
				http.Error(w, "You are signed in. The terminal says whether EdgeVPN has admitted this machine.", http.StatusOK)
			}
		})}
		go func() { _ = server.Serve(listener) }()
		defer func() {
			brief, cancel := context.WithTimeout(ctx, time.Second) // for the page to arrive
			defer cancel()
			_ = server.Shutdown(brief)
		}()
	}
	_, _ = fmt.Fprintf(c.App.ErrWriter, "Open this in a browser, and sign in:\n\n%s\n\n"+
		"If that browser is on another machine, it ends on a page that cannot load. Paste that page's address here.\n", text.Plain(signIn.URL))
	go func() {
		for lines := bufio.NewScanner(c.App.Reader); lines.Scan(); {
			if strings.TrimSpace(lines.Text()) != "" && errors.Is(finish(lines.Text()), sso.ErrOtherSignIn) {
				_, _ = fmt.Fprintln(c.App.ErrWriter, sso.ErrOtherSignIn)
			}
		}
	}()
	select {
	case o := <-done:
		return o.token, o.err
	case <-ctx.Done():
		return "", errors.New("nobody has signed in, so nothing was changed")
	}
}

func (d *adminClient) awaitAdmission(idToken string) error {
	ctx, cancel := context.WithTimeout(d.cli.Context, admissionPatience)
	defer cancel()
	reason := "no member has answered yet, and the daemon keeps trying: see `edgevpn status`"
	for ; ctx.Err() == nil; wake.Sleep(ctx, 200*time.Millisecond) {
		now, err := newAdminClient(d.cli)
		if err != nil {
			return err
		}
		if m, isMember := now.Roster().Member(d.Self()); isMember && now.Roster().LoginOf(m.ID) != nil && now.Roster().LoginOf(m.ID).Login.Token == idToken {
			d.say("signed in as %s until %s; tags: %s", m.User, localTime(time.UnixMilli(m.Until)), orDash(strings.Join(m.Tags, ", ")))
			return nil
		}
		status, _ := d.daemon.Status(ctx) // the next round reports a daemon that has gone
		for _, w := range status.Warnings {
			if w.Code == "login-unverified" { // another member may do better
				reason = w.Message
			} else if strings.HasPrefix(w.Code, "login-") || w.Code == "revoked" || w.Code == "replaced" {
				return errors.New(w.Message)
			}
		}
	}
	return cmp.Or(d.cli.Err(), errors.New(reason))
}
