package api

import (
	"embed"
	"errors"
	"io/fs"
	"net/http"
	"strings"
)

// dashboard is a page of plain JavaScript modules that reads the API. It needs no build step.
//
//go:embed dashboard
var dashboard embed.FS

func dashboardRoutes() []route {
	page := func(*http.Request) string { return "index.html" }
	return []route{
		{pattern: "GET /{$}", handle: func(w http.ResponseWriter, r *http.Request) error {
			http.Redirect(w, r, "/app", http.StatusMovedPermanently)
			return nil
		}},
		{pattern: "GET /app", handle: serveFile(page)},
		{pattern: "GET /app/{view...}", handle: serveFile(page)},
		{pattern: "GET /assets/{file}", handle: serveFile(func(r *http.Request) string { return "assets/" + r.PathValue("file") })},
		{pattern: "GET /favicon.svg", handle: serveFile(func(*http.Request) string { return "assets/logo.svg" })},
	}
}

func serveFile(name func(*http.Request) string) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		path := "dashboard/" + name(r)
		if _, err := fs.Stat(dashboard, path); err != nil {
			return fail(http.StatusNotFound, errors.New("no such file: the dashboard is at /app"))
		}
		http.ServeFileFS(w, r, dashboard, path)
		return nil
	}
}

// isDashboardFile reports whether r asks for a part of the page. Those say
// nothing of the network, and a browser must have them to ask for the token.
func isDashboardFile(r *http.Request) bool {
	first, _, _ := strings.Cut(strings.TrimPrefix(r.URL.EscapedPath(), "/"), "/")
	return r.Method == http.MethodGet && (r.URL.Path == "/" || first == "app" || first == "assets" || first == "favicon.svg")
}

// opensPage reports whether a browser asks for the page itself, to show it in a tab and not in a frame.
func opensPage(r *http.Request) bool {
	return isDashboardFile(r) && r.Header.Get("Sec-Fetch-Dest") == "document"
}
