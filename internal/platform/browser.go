package platform

import (
	"errors"
	"fmt"
	"html"
	"os"
	"os/exec"
	"slices"
	"strings"
)

// OpenInBrowser shows a link that holds a secret to the user at this machine's desktop, if there is one.
// Every user can read a command line, so the browser is given a private file that leads on to the link.
// forget removes that file.
func OpenInBrowser(link string) (forget func(), _ error) {
	hasDisplay := This == MacOS || This == Windows || os.Getenv("DISPLAY")+os.Getenv("WAYLAND_DISPLAY") != ""
	if !hasDisplay || os.Getenv("SSH_CONNECTION") != "" {
		return nil, errors.New("there is no desktop")
	}
	user, err := findDesktopUser()
	if err != nil {
		return nil, err
	}
	f, err := os.CreateTemp(user.folder(), "edgevpn-*.html")
	if err != nil {
		return nil, err
	}
	forget = func() { _ = os.Remove(f.Name()) } // one that stays holds a link that is void
	_, err = fmt.Fprintf(f, `<!doctype html><title>EdgeVPN</title><meta http-equiv="refresh" content="0; url=%s">`, html.EscapeString(link))
	if err = errors.Join(err, user.own(f), f.Close()); err == nil {
		err = startBrowser(user.open(f.Name()))
	}
	if err != nil {
		forget()
		return nil, err
	}
	return forget, nil
}

func startBrowser(cmd *exec.Cmd) error {
	// The network's token may be among these.
	cmd.Env = slices.DeleteFunc(cmd.Environ(), func(variable string) bool { return strings.HasPrefix(variable, "EDGEVPN") })
	if err := cmd.Start(); err != nil {
		return err
	}
	go func() { _ = cmd.Wait() }() // it may be the browser itself, which outlasts this process
	return nil
}
