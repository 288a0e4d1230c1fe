package dashboard_test

import (
	"fmt"
	"net/http"
	"net/url"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/internal/lab"
)

// put writes JSON to the ledger.
func put(t *testing.T, d *lab.Daemon, bucket, key, value string) {
	t.Helper()
	if _, err := d.Request(http.MethodPut, "/api/ledger/"+types.EscapeSegment(bucket)+"/"+types.EscapeSegment(key), value); err != nil {
		t.Fatal(err)
	}
}

func TestTheLedgerShowsTextAsWritten(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	a := l.Host("a", l.LAN()).Start("--api")
	entries := []struct{ key, value, shownKey, shownValue string }{
		{"..", `"https://h/?a=1\u0026b=2"`, "..", "https://h/?a=1&b=2"},
		{".", `{"url":"\u003ca\/\u003e","n":18446744073709551615}`, ".", `{"url":"<a/>","n":18446744073709551615}`},
		{"a   b", `"three   spaces, C:\\u0026 \"quoted\""`, "a   b", `three   spaces, C:\u0026 "quoted"`},
		{"a\u200bb", `"\u202eone\ttwo\u00a0\udb40\udc41"`, "aU+200Bb", `U+202Eone\ttwoU+00A0U+E0041`},
		{"50%/#?", `"👩‍💻 ❤️ größe"`, "50%/#?", "👩‍💻 ❤️ größe"},
	}
	for _, e := range entries {
		put(t, a, "..", e.key, e.value)
	}
	b := openBrowser(t, l, a.Host)
	b.do(chromedp.Navigate(origin + "/app/ledger?bucket=.."))
	for _, e := range entries {
		b.waitText(e.shownKey, e.shownValue)
	}
	b.screenshot("ledger-text")
	for _, e := range entries {
		b.script(fmt.Sprintf(`[...document.querySelectorAll(".entries a")].find((a) => a.innerText === %q).click()`, e.shownKey))
		b.waitText("Any member may write it", e.shownValue)
		b.check(fmt.Sprintf(`document.querySelector("main h2").textContent === %q`, ".. / "+e.shownKey))
		b.script(`history.back()`)
		b.wait(`document.querySelector(".entries table")`)
	}

	b.do(chromedp.Navigate(origin + "/app/ledger?" + url.Values{"bucket": {".."}, "key": {"a\u200bb"}}.Encode()))
	b.tabTo(`h2 .copy`)
	b.wantCopied("a\u200bb")
	b.tabTo(`td .copy`)
	b.wantCopied("\u202eone\ttwo\u00a0\U000e0041")
}

func TestFindingOnesWayInALargeLedger(t *testing.T) {
	t.Parallel()
	const firstKey = `document.querySelector(".entries tbody a").innerText`
	l := lab.New(t)
	a := l.Host("a", l.LAN()).Start("--api")
	for i := range 230 {
		put(t, a, "notes", fmt.Sprintf("key-%03d", i), "1")
	}
	b := openBrowser(t, l, a.Host)
	b.do(chromedp.Navigate(origin + "/app/ledger?bucket=nodes"))

	b.filter("KEY-22")
	b.waitText("10 entries", "These are in other buckets", "key-229")
	b.tabTo(`.chips a[href*="bucket=notes"]`)
	b.press(kb.Enter)
	b.wait(`document.activeElement.ariaCurrent && !document.body.innerText.includes("other buckets")`)
	b.check(`document.querySelector("input[type=search]").value === "KEY-22" && document.body.innerText.includes("10 entries")`)

	b.filter("")
	b.waitText("230 entries", "1–100 of 230")
	b.screenshot("ledger")
	b.tabTo(`.pager a[data-key$="Next"]`)
	b.press(kb.Enter)
	b.waitText("101–200 of 230")
	b.press(kb.Enter)
	b.waitText("201–230 of 230", "key-229")
	b.filter("")
	b.tabTo(`.chips a[href*="newest"]`)
	b.press(kb.Enter)
	b.wait(firstKey + ` === "key-229"`)

	// A write pushes the last row off the page, unless the user is at it.
	b.script(`document.querySelector('.entries a[href$="key-130"]').focus()`)
	put(t, a, "notes", "key-000", "2")
	b.wait(firstKey + ` === "key-000"`)
	b.check(`document.activeElement.innerText === "key-130"`)

	b.script(`document.querySelector('.entries a[href$="key-170"]').focus(); window.was = document.activeElement.getBoundingClientRect().top`)
	b.press(kb.Enter)
	b.waitText("Any member may write it", "key-170")
	put(t, a, "notes", "key-001", "2")
	b.script(`history.back()`)
	b.wait(`document.activeElement.innerText === "key-170"`)
	b.check(firstKey + ` === "key-001" && scrollY > 1000 && Math.abs(document.activeElement.getBoundingClientRect().top - was) < 2`)

	// The focus does not pass from a deleted key to another.
	a.CLI("ledger", "delete", "notes", "key-170")
	b.waitText("229 entries")
	b.check(`document.activeElement.matches(".entries") && !document.body.innerText.includes("key-170")`)
}
