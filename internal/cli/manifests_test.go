package cli

import (
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/urfave/cli/v2"
	"go.yaml.in/yaml/v3"

	"github.com/mudler/edgevpn/pkg/config"
)

func readManifest[T any](t *testing.T, name string) (manifest T) {
	t.Helper()
	text, err := os.ReadFile("../../deploy/" + name)
	if err == nil {
		err = yaml.Unmarshal(text, &manifest)
	}
	if err != nil {
		t.Fatal(err)
	}
	return manifest
}

func TestComposeSetsRealVariables(t *testing.T) {
	environment := readManifest[struct {
		Services map[string]struct{ Environment map[string]string }
	}](t, "compose.yaml").Services["edgevpn"].Environment
	if environment["EDGEVPNTOKEN"] == "" {
		t.Error("the sidecar gets no token")
	}
	for name := range environment {
		if !slices.ContainsFunc(config.VPNFlags(), func(flag cli.Flag) bool { return config.Variable(flag) == name }) {
			t.Errorf("there is no variable %s", name)
		}
	}
}

func TestKubernetesProbesWhatItsFlagsServe(t *testing.T) {
	type probe struct {
		HTTPGet struct{ Path, Port string } `yaml:"httpGet"`
	}
	type container struct {
		Args  []string
		Ready probe `yaml:"readinessProbe"`
		Live  probe `yaml:"livenessProbe"`
	}
	type pod struct {
		Spec struct {
			Sidecars [1]container `yaml:"initContainers"`
		}
	}
	sidecar := readManifest[struct{ Spec struct{ Template pod } }](t, "kubernetes.yaml").Spec.Template.Spec.Sidecars[0]

	var served string
	app := newApp(io.Discard, io.Discard)
	app.Action = func(c *cli.Context) error {
		served = c.String("health-listen")
		return nil
	}
	if err := runApp(t.Context(), app, sidecar.Args); err != nil {
		t.Fatal(err)
	}
	for path, p := range map[string]probe{"/readyz": sidecar.Ready, "/healthz": sidecar.Live} {
		if p.HTTPGet.Path != path || !strings.HasSuffix(served, ":"+p.HTTPGet.Port) {
			t.Errorf("a probe asks for %+v, and %s is served on %q", p.HTTPGet, path, served)
		}
	}
}
