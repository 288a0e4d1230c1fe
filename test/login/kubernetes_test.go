//go:build vm

package login_test

import (
	"crypto/rand"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
)

var kubernetes = flag.String("kubernetes", "", "the directory that has etcd, kube-apiserver and kubectl")

func TestAPodJoinsOnItsServiceAccount(t *testing.T) {
	if _, err := os.Stat(*kubernetes); err != nil {
		t.Skip("-kubernetes names no directory")
	}
	w := newWorld(t)
	program := func(name string) string { return filepath.Join(*kubernetes, name) }
	control, secret := w.issuer, rand.Text()
	control.Spawn(program("etcd"), "--data-dir=etcd", "--log-level=error", "--logger=zap")
	server := control.Spawn(program("kube-apiserver"), "--etcd-servers=http://127.0.0.1:2379", "--secure-port=443", "--advertise-address="+control.IPv4().String(),
		"--feature-gates=SizeBasedListCostEstimate=false", // which needs a newer etcd
		"--tls-cert-file="+w.certificate, "--tls-private-key-file="+w.key, "--authorization-mode=RBAC", "--service-cluster-ip-range=10.96.0.0/24",
		"--token-auth-file="+control.WriteFile("users.csv", secret+",admin,admin,system:masters\n"),
		"--service-account-issuer=https://kubernetes.default.svc", "--service-account-key-file="+w.key, "--service-account-signing-key-file="+w.key)
	kubectl := func(command string) (output string) {
		w.Wait("kubectl "+command, 2*lab.Patience, func() bool {
			if !server.Running() {
				t.Fatal("the API server has ended")
			}
			r := control.Try(program("kubectl"), append(strings.Fields(command), "--server="+w.url, "--certificate-authority="+w.certificate, "--token="+secret)...)
			output = strings.TrimSpace(r.Stdout)
			return r.Code == 0
		})
		return output
	}
	kubectl("get --raw /readyz")
	kubectl("create serviceaccount web")
	kubectl("create role tokens --verb=create --resource=serviceaccounts/token --resource-name=web")
	kubectl("create rolebinding tokens --role=tokens --serviceaccount=default:web")
	w.apply(fmt.Sprintf(`
login:
  issuer: https://kubernetes.default.svc
  keys: '%s'
  admit: {claims: {sub: "system:serviceaccount:default:web"}, tags: web}
`, kubectl("get --raw /openid/v1/jwks")))

	pod := w.daemon("pod", w.admin.Token, "--login", "kubernetes", w.admin.Bootstrap())
	pod.Env = []string{"KUBERNETES_SERVICE_HOST=" + control.IPv4().String(), "KUBERNETES_SERVICE_PORT=443"}
	const mounted = "/var/run/secrets/kubernetes.io/serviceaccount"
	pod.Host.Run("install", "-D", pod.Host.WriteFile("token", kubectl("create token web")), mounted+"/token")
	pod.Host.Run("install", w.certificate, mounted+"/ca.crt")
	pod.Start().Host.WaitPing(w.admin.IPv4(), lab.Patience)
	if members := w.admin.CLI("members"); !strings.Contains(members, " web ") {
		t.Errorf("the members are:\n%s", members)
	}
}
