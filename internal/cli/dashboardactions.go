package cli

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/api"
	"github.com/mudler/edgevpn/pkg/config/token"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/trust"
)

// all lists everything that a session can ask for.
func (a pageActions) all() map[string]api.Action {
	return map[string]api.Action{
		"rights":        api.NewAction(a.rights),
		"members":       api.NewAction(a.members),
		"tag":           api.NewAction(a.tag),
		"rename":        api.NewAction(a.rename),
		"revoke":        api.NewAction(a.revoke),
		"invites":       api.NewAction(a.listing("invite list")),
		"invite":        api.NewAction(a.invite),
		"withdraw":      api.NewAction(a.withdraw),
		"add-device":    api.NewAction(a.addDevice),
		"remove-device": api.NewAction(a.removeDevice),
		"audit":         api.NewAction(a.listing("audit")),
		"policy":        api.NewAction(a.policy),
		"review-policy": api.NewAction(a.reviewPolicy),
		"apply-policy":  api.NewAction(a.applyPolicy),
		"choose-exit":   api.NewAction(a.chooseExit),
	}
}

// pageRights tell the page what to offer. The commands decide what is allowed.
type pageRights struct {
	Devices bool   `json:"devices"`
	Audit   bool   `json:"audit"`
	Admin   bool   `json:"admin"`
	WhyNot  string `json:"why_not,omitempty"` // this is no admin's session
}

func (a pageActions) rights(ctx context.Context, _ struct{}) (pageRights, error) {
	d, _, err := a.admin(ctx)
	switch {
	case hasStatus(err, http.StatusForbidden): // an operator
		return pageRights{WhyNot: err.Error()}, nil
	case hasStatus(err, http.StatusConflict): // the network is open, or this node is a guest
		return pageRights{Devices: true, WhyNot: err.Error()}, nil
	case err != nil:
		return pageRights{}, err
	}
	key, err := d.slot.ReadIdentity()
	if err == nil {
		if _, err = d.Roster().Admin(key, time.Now()); err != nil {
			_, err = d.firstAdmin(err)
		}
	}
	rights := pageRights{Devices: true, Audit: true, Admin: err == nil}
	if err != nil {
		rights.WhyNot = err.Error()
	}
	return rights, nil
}

// pageMember is a key that the network has heard of.
type pageMember struct {
	trust.Listing
	// OwnTags are those that `members add` sets. The others are the policy's.
	OwnTags []string `json:"own_tags"`
	Device  bool     `json:"device"`
}

func (a pageActions) members(ctx context.Context, _ struct{}) (members []pageMember, _ error) {
	d, _, err := a.admin(ctx)
	if err != nil {
		return nil, err
	}
	for _, l := range d.ListWithDevices() {
		_, isDevice := protocol.GatewayOf(l.ID)
		m, _ := d.Roster().Known(l.ID)
		members = append(members, pageMember{l, append([]string{}, m.Signed().Tags...), isDevice})
	}
	return members, nil
}

// memberChange names a member by its ID, since a name may have passed to another since the page showed it.
type memberChange struct {
	ID   peer.ID  `json:"id"`
	Name string   `json:"name"`
	Tags []string `json:"tags"`
}

func (a pageActions) tag(ctx context.Context, change memberChange) (outcome, error) {
	d, _, err := a.admin(ctx)
	if err != nil {
		return outcome{}, err
	} else if _, isMember := d.Roster().Member(change.ID); !isMember { // `members add` would admit it
		return outcome{}, fmt.Errorf("%s is no member now, so it was given no tags", d.describe(change.ID))
	}
	return a.do(ctx, commandOf("members add", change.ID.String()).with("tag", change.Tags...).when(len(change.Tags) == 0, "no-tags"))
}

func (a pageActions) rename(ctx context.Context, change memberChange) (outcome, error) {
	return a.do(ctx, commandOf("members rename", change.ID.String(), change.Name))
}

func (a pageActions) revoke(ctx context.Context, change memberChange) (outcome, error) {
	return a.do(ctx, commandOf("revoke", change.ID.String()))
}

// handout is a secret for another machine. It is in one answer, and kept nowhere.
type handout struct {
	outcome
	Secret string   `json:"secret"`
	QR     []string `json:"qr,omitempty"` // rows of modules, with 1 for dark
}

// handOut takes the secret that a command has printed, with scanned as the text of its QR code.
func handOut(printed *capture, scanned string) handout {
	h := handout{outcome: outcomeOf(printed.stderr.String()), Secret: strings.TrimSpace(printed.stdout.String())}
	if code, err := newQRCode(strings.TrimSpace(scanned)); err == nil {
		h.QR = code.rows()
	} else {
		h.Lines = append(h.Lines, "This is too long for a QR code: copy it, or save it as a file.")
	}
	return h
}

type inviteRequest struct {
	Tags      []string `json:"tags"`
	Expires   string   `json:"expires"`
	Uses      string   `json:"uses"`
	User      string   `json:"user"`
	Until     string   `json:"until"`
	Ephemeral bool     `json:"ephemeral"`
	Guest     bool     `json:"guest"`
}

func (a pageActions) invite(ctx context.Context, r inviteRequest) (handout, error) {
	printed, err := a.run(ctx, commandOf("invite").with("tag", r.Tags...).with("expires", r.Expires).with("uses", r.Uses).
		with("user", r.User).with("until", r.Until).when(r.Ephemeral, "ephemeral").when(r.Guest, "guest"))
	if err != nil {
		return handout{}, err
	}
	invite, err := token.Parse([]byte(printed.stdout.String()))
	if err != nil {
		return handout{}, err
	}
	return handOut(printed, shortenForQR(invite).Base64()), nil
}

func (a pageActions) withdraw(ctx context.Context, invite string) (outcome, error) {
	return a.do(ctx, commandOf("invite withdraw", invite))
}

type deviceRequest struct {
	Name     string `json:"name"`
	Endpoint string `json:"endpoint"`
	Exit     bool   `json:"exit"`
}

func (a pageActions) addDevice(ctx context.Context, r deviceRequest) (handout, error) {
	printed, err := a.run(ctx, commandOf("device add", r.Name).with("endpoint", r.Endpoint).when(r.Exit, "exit"))
	if err != nil {
		return handout{}, err
	}
	return handOut(printed, printed.stdout.String()), nil
}

func (a pageActions) removeDevice(ctx context.Context, name string) (outcome, error) {
	return a.do(ctx, commandOf("device remove", name))
}

// chooseExit takes a peer ID, or "" for no exit. The daemon makes the checks, as it does for `edgevpn set`.
func (a pageActions) chooseExit(ctx context.Context, exit string) (outcome, error) {
	const name = "exit-node"
	settings, err := a.daemon.client.ChangeSettings(ctx, types.SettingsChange{Set: map[string]string{name: exit}})
	told := outcomeOf("The choice is in effect, and is kept across restarts.")
	for _, s := range settings.Settings {
		if s.Name == name && s.Note != "" {
			told = outcomeOf(s.Note)
		}
	}
	return told, err
}
