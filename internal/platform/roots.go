package platform

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// ErrNoCertutil means that the browsers' stores cannot be changed.
var ErrNoCertutil = errors.New("certutil is missing")

// RootCertificate is a network's root, as the host is to trust it.
type RootCertificate struct {
	Domain string // the network's own
	Name   string // the certificate's common name
	// PEM is for browsers, and Strict for the system's store. Both are empty if the host is to trust no root for Domain.
	PEM, Strict string
}

// rootStore is where a system keeps the roots that its administrator adds.
type rootStore struct {
	dir string
	// These commands remove a root, add one, and take in any change of dir. {name} and {file} stand for the root's.
	forget, trust, refresh []string
}

const rootPrefix, rootSuffix = "edgevpn-", ".crt"

// rootStores lists the stores that a system may have. Those of macOS and Windows are no folders, so dir only has a copy.
func (s System) rootStores() []rootStore {
	const keychain = "/Library/Keychains/System.keychain"
	switch s {
	case MacOS:
		return []rootStore{{
			dir:    "/Library/EdgeVPN roots",
			forget: []string{"security", "delete-certificate", "-t", "-c", "{name}", keychain},
			trust:  []string{"security", "add-trusted-cert", "-d", "-r", "trustRoot", "-p", "ssl", "-k", keychain, "{file}"},
		}}
	case Windows:
		return []rootStore{{
			dir:    filepath.Join(os.Getenv("ProgramFiles"), "EdgeVPN roots"),
			forget: []string{"certutil", "-delstore", "Root", "{name}"},
			trust:  []string{"certutil", "-addstore", "-f", "Root", "{file}"},
		}}
	default:
		// Without --fresh, Debian's program leaves its links to a root that has gone, and does not notice one that has changed.
		extract, update := []string{"update-ca-trust", "extract"}, []string{"update-ca-certificates", "--fresh"}
		return []rootStore{
			{dir: "/etc/pki/ca-trust/source/anchors", refresh: extract},          // Fedora
			{dir: "/etc/ca-certificates/trust-source/anchors", refresh: extract}, // Arch
			{dir: "/etc/pki/trust/anchors", refresh: update},                     // SUSE
			{dir: "/usr/local/share/ca-certificates", refresh: update},           // Debian
		}
	}
}

func (s rootStore) file(domain string) string {
	return filepath.Join(s.dir, rootPrefix+domain+rootSuffix)
}

// InstalledRoot returns what SetSystemRoot last installed for a domain, or "".
func InstalledRoot(domain string) string {
	for _, store := range This.rootStores() {
		if text, err := os.ReadFile(store.file(domain)); err == nil {
			return string(text)
		}
	}
	return ""
}

// InstalledRoots lists the domains for which SetSystemRoot has installed a root.
func InstalledRoots() (domains []string) {
	for _, store := range This.rootStores() {
		files, _ := filepath.Glob(store.file("*")) // the pattern is well formed
		for _, file := range files {
			domains = append(domains, strings.TrimSuffix(strings.TrimPrefix(filepath.Base(file), rootPrefix), rootSuffix))
		}
	}
	return domains
}

// SetSystemRoot has the system trust that root for its domain, and no other. It returns the root's file.
func SetSystemRoot(ctx context.Context, root RootCertificate) (string, error) {
	for _, store := range This.rootStores() {
		if _, err := os.Stat(store.dir); err != nil && store.refresh != nil {
			continue
		}
		err := store.set(ctx, root)
		if errors.Is(err, fs.ErrPermission) {
			err = fmt.Errorf("%w: run this as root, or as an administrator", err)
		}
		return store.file(root.Domain), err
	}
	return "", errors.New("this system has no store of roots: install its package ca-certificates, or save what `edgevpn ca` prints")
}

func (s rootStore) set(ctx context.Context, root RootCertificate) error {
	file := s.file(root.Domain)
	run := func(command []string) error {
		if command == nil {
			return nil
		}
		fill, words := strings.NewReplacer("{name}", root.Name, "{file}", file), make([]string, len(command))
		for i, word := range command {
			words[i] = fill.Replace(word)
		}
		return runTool(exec.CommandContext(ctx, words[0], words[1:]...))
	}
	if err := makePublicDir(s.dir); err != nil {
		return err
	}
	if _, err := os.Stat(file); err == nil {
		if err := errors.Join(run(s.forget), os.Remove(file)); err != nil {
			return err
		}
	}
	if root.Strict == "" {
		return run(s.refresh)
	}
	if err := replaceFile(file, []byte(root.Strict), 0o644); err != nil {
		return err
	}
	if err := errors.Join(run(s.trust), run(s.refresh)); err != nil {
		return errors.Join(err, os.Remove(file))
	}
	return nil
}

// runTool runs a program of the host's. Its error has what that printed.
func runTool(cmd *exec.Cmd) error {
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %.300s", cmd.Args[0], err, strings.TrimSpace(string(out)))
	}
	return nil
}
