package vectors

import (
	"regexp"
	"strings"
	"testing"
)

// Flag is one of 0.35's flags.
type Flag struct {
	Name     string // without dashes
	Variable string // or empty
}

// Command is one of 0.35's commands. The VPN's has no name.
type Command struct {
	Names []string // the name, then any alias
	Flags []Flag   // its own, and the common ones if it takes them
}

// table returns the cells of each row of the specification's table that has this first heading.
func table(t testing.TB, heading string) (rows [][]string) {
	t.Helper()
	_, text, _ := strings.Cut(string(Read(t, "compatibility.md")), "\n| "+heading)
	text, _, _ = strings.Cut(text, "\n\n")
	for i, line := range strings.Split(text, "\n") {
		if i >= 2 {
			rows = append(rows, strings.Split(strings.Trim(line, "| "), " | "))
		}
	}
	if rows == nil {
		t.Fatalf("compatibility.md has no table %q", heading)
	}
	return rows
}

func all(pattern, text string) [][]string {
	return regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1)
}

// flags reads a table in which the second cell lists the variables of the flags in the first.
func flags(t testing.TB, heading string) (list []Flag) {
	t.Helper()
	for _, row := range table(t, heading) {
		variables := all("`([A-Z_0-9]+)`|none", row[1])
		for i, name := range all("`--?([a-z0-9-]+)`", row[0]) {
			list = append(list, Flag{name[1], variables[min(i, len(variables)-1)][1]})
		}
	}
	return list
}

// Commands returns every command of the specification, with every flag.
func Commands(t testing.TB) []Command {
	t.Helper()
	common := flags(t, "Common flag")
	commands := []Command{{Names: []string{""}, Flags: append(flags(t, "Root flag"), common...)}}
	for _, row := range table(t, "Command (alias)") {
		var own []Flag
		for _, f := range all("`--([a-z-]+)`(?: \\(`([A-Z_]+)`)?", row[1]) {
			own = append(own, Flag{f[1], f[2]})
		}
		if !strings.Contains(row[1], "no common flags") {
			own = append(own, common...)
		}
		for _, name := range all("`([a-z -]+)`(?: \\(`([a-z]+)`\\))?", row[0]) {
			commands = append(commands, Command{strings.FieldsFunc(name[1]+","+name[2], func(r rune) bool { return r == ',' }), own})
		}
	}
	return commands
}

// Routes returns every route of the specification, such as "GET /api/ledger/BUCKET".
func Routes(t testing.TB) (routes []string) {
	t.Helper()
	for _, row := range table(t, "Route") {
		method := ""
		for _, route := range all("`([A-Z]+ )?(/[^`]*)`", row[0]) {
			if route[1] != "" {
				method = route[1]
			}
			routes = append(routes, method+route[2])
		}
	}
	return routes
}
