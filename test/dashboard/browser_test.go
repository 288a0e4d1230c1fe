// Package dashboard_test opens a node's dashboard in Chromium, and scrapes its metrics.
package dashboard_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/cdproto/target"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/mudler/edgevpn/internal/lab"
)

var screenshots = flag.String("screenshots", "", "an absolute directory to save pictures of the pages in")

func TestMain(m *testing.M) { lab.Main(m) }

// chromium is the one browser of all tests. It has no network but the sandbox's loopback, and ends with the sandbox.
var chromium struct {
	start     sync.Once
	ctx       context.Context
	err       error
	clipboard sync.Mutex
}

func startChromium(home string) (context.Context, error) {
	ctx, _ := chromedp.NewExecAllocator(context.Background(), append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath("chromium"), chromedp.UserDataDir(filepath.Join(home, "profile")), chromedp.DisableGPU,
		chromedp.Flag("force-prefers-reduced-motion", true), // an animation would keep a core busy
		// Each window would load pages of the browser's own.
		chromedp.Flag("disable-features", "Translate,InitialWebUI,WebUIReloadButton,WebUIOmniboxPopup,WebUIOmniboxAimPopup,SpareRendererForSitePerProcess"),
		chromedp.WSURLReadTimeout(lab.Patience),
		chromedp.NoSandbox, // in the lab every process is root
		// This also keeps chromedp from tying the browser to a thread, which the lab may end.
		chromedp.ModifyCmdFunc(func(cmd *exec.Cmd) { cmd.Env = append(os.Environ(), "HOME="+home, "TMPDIR="+home) }))...)
	ctx, _ = chromedp.NewContext(ctx)
	return ctx, chromedp.Do(ctx)
}

// browser is a private window whose requests leave from a host of the lab.
type browser struct {
	t     *testing.T
	ctx   context.Context
	proxy *proxy
}

func openBrowser(t *testing.T, l *lab.Lab, host *lab.Host) browser {
	t.Helper()
	l.Require("chromium")
	home := l.SharedDir("chromium")
	chromium.start.Do(func() { chromium.ctx, chromium.err = startChromium(home) })
	if chromium.err != nil {
		t.Fatal(chromium.err)
	}
	p := startProxy(t, host)
	ctx, closeWindow := chromedp.NewContext(chromium.ctx, chromedp.WithNewBrowserContext(func(c *target.CreateBrowserContextParams) {
		c.ProxyServer, c.ProxyBypassList = p.url, "<-loopback>"
	}))
	t.Cleanup(closeWindow)
	// The first action opens the window, which would end with that action's deadline.
	if err := chromedp.Do(ctx, chromedp.EmulateViewport(1240, 800)); err != nil {
		t.Fatal(err)
	}
	b := browser{t, ctx, p}
	b.do(command(emulation.SetFocusEmulationEnabled, emulation.SetFocusEmulationEnabledParams{Enabled: true}))
	return b
}

func command[P any](c cdp.Command[P, cdp.Empty], params P) chromedp.Action[chromedp.Void] {
	return chromedp.Func(func(ctx context.Context, tab *chromedp.Target) error {
		_, err := cdp.Call(ctx, tab, c, params)
		return err
	})
}

func run[T any](b browser, what string, action chromedp.Action[T]) T {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, 2*lab.Patience)
	defer cancel()
	result, err := chromedp.Run(ctx, action)
	if err != nil {
		text, _ := chromedp.Run(ctx, chromedp.Evaluate[string](`location.href + "\n" + document.body.innerText`))
		b.t.Fatalf("%s: %v; the page says:\n%.3000s", what, err, text)
	}
	return result
}

func (b browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	run(b, "use the page", chromedp.Steps(steps...))
}

// wait waits until a JavaScript expression is true. Unlike chromedp.Poll, it outlasts
// a navigation, and an expression that throws for lack of an element.
func (b browser) wait(condition string) {
	b.t.Helper()
	run(b, "wait for "+condition, chromedp.Func(func(ctx context.Context, tab *chromedp.Target) error {
		for start := time.Now(); ; time.Sleep(min(20*time.Millisecond+time.Since(start)/4, 150*time.Millisecond)) {
			if holds, err := chromedp.Evaluate[bool]("Boolean("+condition+")")(ctx, tab); holds {
				return nil
			} else if time.Since(start) > lab.Patience {
				return errors.Join(chromedp.ErrPollingTimeout, err)
			}
		}
	}))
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

// script runs JavaScript statements.
func (b browser) script(statements string) {
	b.t.Helper()
	run(b, statements, chromedp.Evaluate[bool]("{"+statements+"}; true"))
}

// press types keys into whatever has the focus.
func (b browser) press(keys string) {
	b.t.Helper()
	b.do(chromedp.KeyEvent(keys))
}

// tabTo presses Tab until an element that matches a selector has the focus.
func (b browser) tabTo(selector string) {
	b.t.Helper()
	b.wait(fmt.Sprintf("document.querySelector(%q)", selector))
	for range 100 {
		if run(b, "find the focus", chromedp.Evaluate[bool](fmt.Sprintf("document.activeElement.matches(%q)", selector))) {
			return
		}
		b.press(kb.Tab)
	}
	b.t.Fatalf("the keyboard does not reach %s", selector)
}

// filter replaces the text of the view's filter.
func (b browser) filter(text string) {
	b.t.Helper()
	b.wait(`document.querySelector("input[type=search]")`)
	b.script(`const field = document.querySelector("input[type=search]"); field.focus(); field.select()`)
	if text == "" {
		b.press(kb.Backspace)
	} else {
		b.do(command(input.InsertText, input.InsertTextParams{Text: text}))
	}
}

// wantCopied presses Enter on the copy button that has the focus, and pastes what that gives.
func (b browser) wantCopied(want string) {
	b.t.Helper()
	chromium.clipboard.Lock()
	defer chromium.clipboard.Unlock()
	// The notice soon goes again, so it is noted as it comes.
	b.script(`const notice = document.getElementById("copied"); notice.replaceChildren(); window.told = "";
		new MutationObserver(() => { told ||= notice.innerText }).observe(notice, { childList: true })`)
	b.press(kb.Enter)
	b.wait(`told.startsWith("Copied ")`)
	b.script(`window.pasted = null; addEventListener("paste", (e) => { pasted = e.clipboardData.getData("text/plain") }, { once: true })`)
	b.do(command(input.DispatchKeyEvent, input.DispatchKeyEventParams{Type: "keyDown", Commands: []string{"paste"}}))
	b.wait(`pasted !== null`)
	if got := run(b, "read what was pasted", chromedp.Evaluate[string]("pasted")); got != want {
		b.t.Errorf("the clipboard has %q, want %q", got, want)
	}
}

// prefer sets the system's colour scheme: light or dark.
func (b browser) prefer(scheme string) {
	b.t.Helper()
	b.do(command(emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
	}))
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
