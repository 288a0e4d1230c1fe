package platform

import (
	"context"
	"errors"
	"io/fs"
	"os/exec"
	"path/filepath"
	"time"

	"golang.org/x/sys/windows"
	"golang.org/x/sys/windows/registry"
	"golang.org/x/sys/windows/svc"
	"golang.org/x/sys/windows/svc/mgr"
)

// policyTable is the ruleStore of Windows: a key of the registry, with a subkey for each rule.
type policyTable string

// hostRules is the local name resolution policy table. Windows ignores it while a group policy has one.
const hostRules = policyTable(`SYSTEM\CurrentControlSet\Services\Dnscache\Parameters\DnsPolicyConfig`)

func (t policyTable) names() ([]string, error) {
	key, err := registry.OpenKey(registry.LOCAL_MACHINE, string(t), registry.ENUMERATE_SUB_KEYS)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer key.Close()
	return key.ReadSubKeyNames(0)
}

func (t policyTable) add(r dnsRule) error {
	const version, genericDNSServers = 1, 8
	key, _, err := registry.CreateKey(registry.LOCAL_MACHINE, string(t)+`\`+r.name(), registry.SET_VALUE)
	if err != nil {
		return err
	}
	// With a dot before it, a name stands only for those beneath it.
	err = errors.Join(key.SetStringsValue("Name", []string{r.domain, "." + r.domain}), key.SetStringValue("GenericDNSServers", r.server.Addr().String()),
		key.SetDWordValue("ConfigOptions", genericDNSServers), key.SetDWordValue("Version", version), key.Close())
	if err != nil {
		_ = t.remove(r.name()) // or it would pass for whole
	}
	return err
}

func (t policyTable) remove(name string) error {
	return registry.DeleteKey(registry.LOCAL_MACHINE, string(t)+`\`+name)
}

// reload has the DNS client read the rules, and forget that the usual server knew no such name. It only hastens that, so it may fail.
func (policyTable) reload() {
	_ = withService("Dnscache", windows.SERVICE_PAUSE_CONTINUE, func(s *mgr.Service) error {
		_, err := s.Control(svc.ParamChange)
		return err
	})
	if system, err := windows.GetSystemDirectory(); err == nil {
		ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
		defer cancel()
		flush := exec.CommandContext(ctx, filepath.Join(system, "ipconfig.exe"), "/flushdns")
		flush.SysProcAttr = &windows.SysProcAttr{CreationFlags: windows.DETACHED_PROCESS} // or it may open a window
		_ = flush.Run()
	}
}
