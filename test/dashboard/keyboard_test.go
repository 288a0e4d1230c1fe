package dashboard_test

import (
	"fmt"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
)

// control is a JavaScript expression for the visible control whose label starts with a text.
func control(label string) string {
	return fmt.Sprintf(`[...(document.querySelector("dialog") ?? document).querySelectorAll("a, button, input, select, textarea, summary")]
		.findLast((e) => e.checkVisibility() && (e.ariaLabel ?? (e.labels?.[0] ?? e).textContent).startsWith(%q))`, label)
}

// reach moves the focus to a control with Tab and Shift-Tab alone.
func (b browser) reach(label string) {
	b.t.Helper()
	b.wait(control(label))
	const here, before = 0, 2 // as compareDocumentPosition has them
	for range 200 {
		switch where := run(b, "find "+label, chromedp.Evaluate[int]("document.activeElement.compareDocumentPosition("+control(label)+")")); {
		case where == here:
			return
		case where&before != 0:
			b.do(chromedp.KeyEvent(kb.Tab, chromedp.KeyModifiers(chromedp.ModifierShift)))
		default:
			b.press(kb.Tab)
		}
	}
	b.t.Fatalf("the keyboard does not reach %q", label)
}

// choose follows links and presses buttons, one after the other.
func (b browser) choose(labels ...string) {
	b.t.Helper()
	for _, label := range labels {
		b.reach(label)
		b.press(kb.Enter)
	}
}

// fill types over what a field holds.
func (b browser) fill(label, text string) {
	b.t.Helper()
	b.reach(label)
	b.do(chromedp.KeyEvent("a", chromedp.KeyModifiers(chromedp.ModifierCtrl)), chromedp.KeyEvent(kb.Backspace+text))
}

// paste is fill for a long text.
func (b browser) paste(label, text string) {
	b.t.Helper()
	b.fill(label, "")
	b.check(fmt.Sprintf(`document.execCommand("insertText", false, %q)`, text))
}

// dismiss waits for the outcome in a dialog, and closes that.
func (b browser) dismiss(outcome string) {
	b.t.Helper()
	b.wait(fmt.Sprintf(`document.querySelector("dialog .result")?.textContent.includes(%q)`, outcome))
	b.press(kb.Escape)
	b.wait(`!document.querySelector("dialog")`)
}

// fits checks that neither the page nor a dialog scrolls sideways, and takes a picture.
func (b browser) fits(picture string) {
	b.t.Helper()
	b.check(`[document.documentElement, ...document.querySelectorAll("dialog")].every((e) => e.scrollWidth <= e.clientWidth)`)
	b.screenshot(picture)
}
