package policy

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/mudler/edgevpn/pkg/trust/sso"
)

const (
	maxIssuers = 8

	// How long a sign-in lasts, unless the file says.
	personLifetime, workloadLifetime = 7 * 24 * time.Hour, 15 * time.Minute
	minLifetime, maxLifetime         = 10 * time.Second, 366 * 24 * time.Hour
)

// Provider returns what the file says of an issuer.
func (p *Policy) Provider(issuer string) (sso.Provider, bool) {
	i := slices.IndexFunc(p.Login, func(provider sso.Provider) bool { return provider.Issuer == issuer })
	if i < 0 {
		return sso.Provider{}, false
	}
	return p.Login[i], true
}

func (p *parser) login(n *yaml.Node) {
	f := p.fields(n, "issuer", "client", "client_secret", "scopes", "user_claim", "keys", "lifetime", "admit")
	if f["issuer"] == nil || f["admit"] == nil {
		p.fail(n, "a sign-in needs its `issuer`, and under `admit` those who may join")
	} else if len(p.policy.Login) == maxIssuers {
		p.fail(n, "a policy may have %d issuers", maxIssuers)
	}
	var provider sso.Provider
	p.word(f["issuer"], func(word string) error {
		if _, twice := p.policy.Provider(word); twice {
			return errors.New("this issuer is given twice: merge the two")
		} else if bare := strings.ToLower(strings.TrimRight(word, "/")); bare == sso.Google || bare == sso.GitHub {
			word = bare
		}
		provider.Issuer = word
		return sso.CheckURL(word)
	})
	for key, field := range map[string]*string{"client": &provider.Client, "client_secret": &provider.ClientSecret, "user_claim": &provider.UserClaim} {
		p.word(f[key], func(word string) error { *field = word; return nil })
	}
	p.someWords(f["scopes"], appendWord(&provider.Scopes))
	if keys := f["keys"]; keys != nil {
		var err error
		if provider.Keys, err = sso.ParseKeys([]byte(keys.Value)); keys.Kind != yaml.ScalarNode {
			err = errors.New("put the key set in single quotes, or on the lines after `keys: |`")
		}
		p.check(keys, err)
	}
	if provider.Lifetime = personLifetime; provider.ForWorkloads() {
		provider.Lifetime = workloadLifetime
	}
	p.word(f["lifetime"], func(word string) (err error) {
		provider.Lifetime, err = parseLifetime(word)
		return err
	})
	if p.list(f["admit"], func(item *yaml.Node) { provider.Admit = append(provider.Admit, p.admit(provider, item)) }); provider.Admit == nil {
		p.fail(n, "`admit` lists nobody: add `domains`, `groups` or `claims`")
	}
	p.policy.Login, p.people = append(p.policy.Login, provider), true
}

func appendWord(words *[]string) func(string) error {
	return func(word string) error {
		*words = append(*words, word)
		return nil
	}
}

// ParseDuration reads a length of time in any letter case, which may also be whole days as in "7d". It returns 0 for anything else.
func ParseDuration(word string) time.Duration {
	spelled := strings.ToLower(strings.TrimSpace(word))
	if days, err := strconv.ParseUint(strings.TrimSuffix(spelled, "d"), 10, 16); err == nil && strings.HasSuffix(spelled, "d") {
		spelled = fmt.Sprint(24*days, "h")
	}
	d, _ := time.ParseDuration(spelled)
	return d
}

func parseLifetime(word string) (time.Duration, error) {
	if d := ParseDuration(strings.ReplaceAll(word, " ", "")); d >= minLifetime && d <= maxLifetime {
		return d, nil
	}
	return 0, fmt.Errorf("%q is no lifetime: write a time from 10s to 366d, such as 12h or 7d", word)
}

func (p *parser) admit(provider sso.Provider, n *yaml.Node) (r sso.Rule) {
	f := p.fields(n, "domains", "groups", "claims", "tags")
	p.someWords(f["domains"], func(word string) error {
		domain, err := parseDomain(strings.TrimPrefix(word, "@"))
		r.Domains = append(r.Domains, domain)
		return err
	})
	r.Groups, r.Claims = p.values(f["groups"]), map[string][]string{}
	p.pairs(f["claims"], func(claim string, at, value *yaml.Node) {
		if r.Claims[claim] != nil {
			p.fail(at, "%q is given twice: merge the two", claim)
		}
		r.Claims[claim] = p.values(value)
	})
	p.someWords(f["tags"], func(word string) error {
		tag, err := ParseTag(word)
		r.Tags = append(r.Tags, tag)
		return err
	})
	p.check(n, provider.CheckRule(r))
	return r
}

// values is someWords for what an issuer spells, which may hold commas.
func (p *parser) values(n *yaml.Node) (values []string) {
	p.list(n, func(item *yaml.Node) {
		if values = append(values, strings.TrimSpace(item.Value)); item.Kind != yaml.ScalarNode || strings.TrimSpace(item.Value) == "" {
			p.fail(item, "expected a value or a list of values here")
		}
	})
	if n != nil && values == nil {
		p.fail(n, "this key has no value: give one, or remove the line")
	}
	return values
}
