package platform

import (
	"context"
	"errors"
	"fmt"
	"html"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

const (
	launchdLabel = "io.github.mudler.edgevpn"
	// launchdVariable tells the process the label of its job.
	launchdVariable = "EDGEVPN_LAUNCHD_JOB"
)

// launchdJob is the serviceCalls of macOS.
type launchdJob struct {
	label     string
	dir       string // of the property lists
	launchctl func(ctx context.Context, args ...string) error
}

func labelOf(instance string) string { return strings.TrimSuffix(launchdLabel+"."+instance, ".") }

func (j launchdJob) plist() string  { return filepath.Join(j.dir, j.label+".plist") }
func (j launchdJob) target() string { return "system/" + j.label }

// The umask is 077, in decimal.
const plistFormat = `<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE plist PUBLIC "-//Apple//DTD PLIST 1.0//EN" "http://www.apple.com/DTDs/PropertyList-1.0.dtd">
<plist version="1.0">
<dict>
	<key>Label</key><string>%s</string>
	<key>ProgramArguments</key>
	<array>
%s	</array>
	<key>StandardErrorPath</key><string>%s</string>
	<key>EnvironmentVariables</key><dict><key>` + launchdVariable + `</key><string>%[1]s</string></dict>
	<key>RunAtLoad</key><true/>
	<key>KeepAlive</key><dict><key>SuccessfulExit</key><false/></dict>
	<key>ThrottleInterval</key><integer>2</integer>
	<key>Umask</key><integer>63</integer>
</dict>
</plist>
`

func (j launchdJob) register(ctx context.Context, command []string, log string) error {
	var words []byte
	for _, word := range command {
		words = fmt.Appendf(words, "\t\t<string>%s</string>\n", html.EscapeString(word))
	}
	if err := replaceFile(j.plist(), fmt.Appendf(nil, plistFormat, j.label, words, html.EscapeString(log)), 0o644); err != nil {
		return err
	}
	return j.launchctl(ctx, "enable", j.target()) // the user may have disabled it
}

func (j launchdJob) unregister(context.Context) error {
	if err := os.Remove(j.plist()); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (j launchdJob) registered() bool {
	_, err := os.Stat(j.plist())
	return err == nil
}

func (j launchdJob) start(ctx context.Context) error {
	return j.launchctl(ctx, "bootstrap", "system", j.plist())
}

func (j launchdJob) stop(ctx context.Context) error { return j.launchctl(ctx, "bootout", j.target()) }

func (j launchdJob) stopped(ctx context.Context) bool {
	return j.launchctl(ctx, "print", j.target()) != nil && ctx.Err() == nil
}
