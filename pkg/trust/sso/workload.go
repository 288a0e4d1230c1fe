package sso

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"path"
	"strings"
)

// Workload is where a job or a pod gets its own ID tokens.
type Workload string

// The workloads.
const (
	GitHubActions Workload = "github"
	Kubernetes    Workload = "kubernetes"
)

// serviceAccount is where Kubernetes mounts a pod's credentials.
const serviceAccount = "/var/run/secrets/kubernetes.io/serviceaccount"

// Check reports what keeps the process from getting tokens there.
func (w Workload) Check() error {
	switch {
	case w == GitHubActions && (os.Getenv("ACTIONS_ID_TOKEN_REQUEST_URL") == "" || os.Getenv("ACTIONS_ID_TOKEN_REQUEST_TOKEN") == ""):
		return errors.New("the job's ACTIONS_ID_TOKEN_REQUEST variables are not set: give it the permission `id-token: write`, and use `sudo -E`")
	case w == Kubernetes && os.Getenv("KUBERNETES_SERVICE_HOST") == "":
		return errors.New("KUBERNETES_SERVICE_HOST is not set, so this is no pod")
	case w != GitHubActions && w != Kubernetes:
		return fmt.Errorf("give %s or %s; people run `edgevpn login`", GitHubActions, Kubernetes)
	}
	return nil
}

// Token returns a new ID token whose one audience is binding.
func (w Workload) Token(ctx context.Context, binding string) (string, error) {
	if w == Kubernetes {
		return podToken(ctx, binding)
	}
	address := os.Getenv("ACTIONS_ID_TOKEN_REQUEST_URL") + "&audience=" + url.QueryEscape(binding)
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return "", err
	}
	var answer struct{ Value string }
	err = ask(http.DefaultTransport, request, os.Getenv("ACTIONS_ID_TOKEN_REQUEST_TOKEN"), &answer)
	return answer.Value, err
}

// podToken uses the TokenRequest API. A projected token will not do: its audience is fixed before the node has a key.
func podToken(ctx context.Context, binding string) (string, error) {
	own, errToken := os.ReadFile(path.Join(serviceAccount, "token"))
	authority, errAuthority := os.ReadFile(path.Join(serviceAccount, "ca.crt"))
	if err := errors.Join(errToken, errAuthority); err != nil {
		return "", fmt.Errorf("%w: leave automountServiceAccountToken on", err)
	}
	bearer := strings.TrimSpace(string(own))
	parsed, err := ParseToken(bearer)
	if err != nil {
		return "", err
	}
	namespace, account, _ := strings.Cut(strings.TrimPrefix(parsed.Subject, "system:serviceaccount:"), ":")
	server := net.JoinHostPort(os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT"))
	address := "https://" + server + "/api/v1/namespaces/" + url.PathEscape(namespace) + "/serviceaccounts/" + url.PathEscape(account) + "/token"
	body := fmt.Appendf(nil, `{"apiVersion":"authentication.k8s.io/v1","kind":"TokenRequest","spec":{"audiences":[%q],"expirationSeconds":600}}`, binding)
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(body))
	if err != nil {
		return "", err
	}
	request.Header.Set("Content-Type", "application/json")
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(authority)
	var answer struct{ Status struct{ Token string } }
	if err := ask(&http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}, request, bearer, &answer); err != nil {
		return "", fmt.Errorf("%w: the service account %s needs a role that may create serviceaccounts/token for itself", err, account)
	}
	return answer.Status.Token, nil
}

func ask[T any](transport http.RoundTripper, request *http.Request, bearer string, answer *T) error {
	request.Header.Set("Authorization", "Bearer "+bearer)
	body, err := fetch(transport, request)
	if err == nil && json.Unmarshal(body, answer) != nil {
		err = errors.New(request.URL.Host + " has not answered with a token")
	}
	return err
}
