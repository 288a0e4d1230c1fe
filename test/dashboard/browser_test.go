// Package dashboard_test opens a node's dashboard in Chromium, and scrapes its metrics.
package dashboard_test

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/mudler/edgevpn/internal/lab"
)

var screenshots = flag.String("screenshots", "", "an absolute directory to save pictures of the pages in")

func TestMain(m *testing.M) { lab.Main(m) }

// browser is a tab of a Chromium that runs on a host of the lab.
type browser struct {
	t   *testing.T
	ctx context.Context
}

func openBrowser(t *testing.T, l *lab.Lab, host *lab.Host) browser {
	t.Helper()
	l.Require("chromium")
	ctx, stop := chromedp.NewExecAllocator(context.Background(), append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath("chromium"), chromedp.UserDataDir(filepath.Join(host.Dir, "profile")), chromedp.DisableGPU,
		chromedp.NoSandbox, // in the lab every process is root
		chromedp.ModifyCmdFunc(func(cmd *exec.Cmd) {
			onHost := host.Command(cmd.Path, cmd.Args[1:]...)
			cmd.Path, cmd.Args, cmd.Env = onHost.Path, onHost.Args, onHost.Env
		}))...)
	t.Cleanup(stop)
	ctx, closeTab := chromedp.NewContext(ctx)
	t.Cleanup(closeTab)
	// The first action starts the browser, which would end with that action's deadline.
	if err := chromedp.Do(ctx, chromedp.EmulateViewport(1240, 800)); err != nil {
		t.Fatal(err)
	}
	return browser{t, ctx}
}

func run[T any](b browser, what string, action chromedp.Action[T]) T {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, 2*lab.Patience)
	defer cancel()
	result, err := chromedp.Run(ctx, action)
	if err != nil {
		text, _ := chromedp.Run(ctx, chromedp.Evaluate[string]("document.body.innerText"))
		b.t.Fatalf("%s: %v; the page says:\n%.3000s", what, err, text)
	}
	return result
}

func (b browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	run(b, "use the page", chromedp.Steps(steps...))
}

// wait waits until a JavaScript expression is true.
func (b browser) wait(condition string) {
	b.t.Helper()
	run(b, "wait for "+condition, chromedp.Poll[bool]("Boolean("+condition+")",
		chromedp.WithPollingInterval(50*time.Millisecond), chromedp.WithPollingTimeout(lab.Patience)))
}

// waitText waits until the page shows each text.
func (b browser) waitText(texts ...string) {
	b.t.Helper()
	for _, text := range texts {
		b.wait(fmt.Sprintf("document.body.innerText.includes(%q)", text))
	}
}

// check fails the test unless a JavaScript expression is true now.
func (b browser) check(condition string) {
	b.t.Helper()
	if !run(b, condition, chromedp.Evaluate[bool]("Boolean("+condition+")")) {
		b.t.Errorf("not true on %s: %s", run(b, "locate", chromedp.Location()), condition)
	}
}

func (b browser) screenshot(name string) {
	b.t.Helper()
	if *screenshots == "" {
		return
	}
	picture := run(b, "take a screenshot", chromedp.CaptureScreenshot())
	if err := os.WriteFile(filepath.Join(*screenshots, name+".png"), picture, 0o644); err != nil {
		b.t.Fatal(err)
	}
}
