package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

const (
	// variable names the rule to break.
	variable = "EDGEVPN_BROKEN_RULE"
	// ledger is the directory that the mutations' files are in.
	ledger = "pkg/blockchain"

	switchSource = "package %s\n\nimport \"os\"\n\nvar brokenRule = os.Getenv(%q)\n"
)

// mutation breaks one rule. It replaces a text that occurs once in a file with
// one that means the same, unless BROKEN in it is true.
type mutation struct{ rule, file, text, replacement string }

// never has a condition be false.
func never(rule, file, condition string) mutation {
	return mutation{rule, file, condition, "(!BROKEN && (" + condition + "))"}
}

// always has a condition be true.
func always(rule, file, condition string) mutation {
	return mutation{rule, file, condition, "(BROKEN || (" + condition + "))"}
}

// skip leaves a statement out.
func skip(rule, file, statement string) mutation {
	return mutation{rule, file, statement, "if !BROKEN { " + statement + " }"}
}

// mutated returns the source of each file with all its switches in it, by path.
func mutated(root string, all []mutation) (map[string]string, error) {
	sources := map[string]string{}
	for _, m := range all {
		path, err := filepath.Abs(filepath.Join(root, ledger, m.file))
		if err != nil {
			return nil, err
		}
		if sources[path] == "" {
			source, err := os.ReadFile(path)
			if err != nil {
				return nil, fmt.Errorf("cannot break %q: %w", m.rule, err)
			}
			dir := filepath.Dir(path)
			sources[path], sources[filepath.Join(dir, "broken.go")] = string(source), fmt.Sprintf(switchSource, filepath.Base(dir), variable)
		}
		if n := strings.Count(sources[path], m.text); n != 1 {
			return nil, fmt.Errorf("cannot break %q: %s has `%s` %d times; bring the mutation up to date with the code", m.rule, m.file, m.text, n)
		}
		replacement := strings.ReplaceAll(m.replacement, "BROKEN", fmt.Sprintf("(brokenRule == %q)", m.rule))
		sources[path] = strings.Replace(sources[path], m.text, replacement, 1)
	}
	return sources, nil
}

// writeOverlay puts those sources into dir, and returns the file for go's -overlay.
func writeOverlay(root, dir string) (string, error) {
	sources, err := mutated(root, mutations)
	if err != nil {
		return "", err
	}
	overlay := struct{ Replace map[string]string }{map[string]string{}}
	for path, source := range sources {
		overlay.Replace[path] = filepath.Join(dir, fmt.Sprint(len(overlay.Replace), ".go"))
		if err := os.WriteFile(overlay.Replace[path], []byte(source), 0o600); err != nil {
			return "", err
		}
	}
	text, err := json.Marshal(overlay)
	if err != nil {
		return "", err
	}
	path := filepath.Join(dir, "overlay.json")
	return path, os.WriteFile(path, text, 0o600)
}
