package api

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/internal/wake"
)

// actionTimeout bounds an action whose daemon hangs.
const actionTimeout = time.Minute

var errNoSession = errors.New("this tab has no session, or it has ended: open the link that `edgevpn dashboard` prints")

// Action is something that a session of the dashboard can ask for.
type Action struct{ handle handler }

// NewAction makes an Action that takes and answers JSON.
func NewAction[Request, Answer any](do func(context.Context, Request) (Answer, error)) Action {
	return Action{func(w http.ResponseWriter, r *http.Request) error {
		request, err := decode[Request](r)
		if err != nil {
			return err
		}
		// Closing the tab must not leave a change half made.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), actionTimeout)
		defer cancel()
		answer, err := do(ctx, request)
		if err != nil {
			return fail(http.StatusConflict, err)
		}
		return reply(w, answer)
	}}
}

// Dashboard serves the page from a command's own process, with actions that have that process's
// rights. The daemon never sees a session's key or an action's answer.
type Dashboard struct {
	*Listeners
	address  net.Addr
	sessions sessions
	opened   chan struct{}

	acting  sync.Mutex // one action runs at a time
	actions map[string]Action
}

// ServeDashboard serves the dashboard of the daemon at socket on a port of loopback, or for 0 on any.
func ServeDashboard(ctx context.Context, port uint16, socket string, actions map[string]Action, log *zap.Logger) (*Dashboard, error) {
	l, err := Listen(ctx, Endpoint{Address: netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), port).String()})
	if err != nil {
		return nil, fmt.Errorf("cannot serve the dashboard (%w): give another --port, or none", errors.Unwrap(err))
	}
	l.hasSessions = true
	d := &Dashboard{Listeners: newListeners(log), address: l.Addr(), opened: make(chan struct{}, 1), actions: actions}
	mux := http.NewServeMux()
	for _, r := range dashboardRoutes() {
		mux.Handle(r.pattern, r.handle)
	}
	mux.Handle("POST /session", handler(d.openSession))
	mux.Handle("POST /session/{action}", handler(d.act))
	mux.Handle("/", d.onlyReading(l.forwarder(socket, log)))
	d.serve(l, mux)
	return d, nil
}

// Addr returns where the dashboard is served.
func (d *Dashboard) Addr() net.Addr { return d.address }

// NewLink returns a link that opens one session, and voids any that has not been opened.
// Its secret is in the fragment, which a browser puts in no request.
func (d *Dashboard) NewLink() string {
	return fmt.Sprintf("http://%s/app#link=%s", d.address, d.sessions.newLink())
}

// Opened receives once a link has been opened.
func (d *Dashboard) Opened() <-chan struct{} { return d.opened }

func (d *Dashboard) openSession(w http.ResponseWriter, r *http.Request) error {
	link, err := decode[string](r)
	if err != nil {
		return err
	}
	key, err := d.sessions.redeem(link)
	if err != nil {
		return fail(http.StatusForbidden, err)
	}
	wake.Up(d.opened)
	return reply(w, key)
}

func (d *Dashboard) act(w http.ResponseWriter, r *http.Request) error {
	if !d.sessions.has(r) {
		return fail(http.StatusForbidden, errNoSession)
	}
	action, known := d.actions[r.PathValue("action")]
	if !known {
		return fail(http.StatusNotFound, errors.New("no such action: load the page again"))
	}
	d.acting.Lock()
	defer d.acting.Unlock()
	return action.handle(w, r)
}

// onlyReading passes reads on to the daemon. That may have no --api, or one with a token, so
// without a session only the user who started the dashboard gets through.
func (d *Dashboard) onlyReading(daemon http.Handler) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		if r.Method != http.MethodGet {
			return fail(http.StatusForbidden, errors.New("this address only reads the API: write through the control socket or --api"))
		} else if !d.sessions.has(r) && !isFromThisUser(r) {
			return fail(http.StatusForbidden, errNoSession)
		}
		r.Header.Del("Authorization")
		daemon.ServeHTTP(w, r)
		return nil
	}
}

func isFromThisUser(r *http.Request) bool {
	uid, err := callerOf(r)
	return err == nil && (uid == os.Geteuid() || uid == platform.InvokingUser())
}
