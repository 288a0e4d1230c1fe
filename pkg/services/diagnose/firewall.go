package diagnose

import (
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/internal/platform"
)

// maxChains is the most that one diagnosis names.
const maxChains = 8

// plainWord is what a name must be to go into a command. It may come from another member.
var plainWord = regexp.MustCompile(`^\w[\w.-]{0,63}$`)

// suspects returns the chains that may refuse connections of an address's family on an interface.
func suspects(iface string, addr netip.Addr, outbound bool) []types.FirewallChain {
	chains, _ := platform.SurveyFirewall(iface) // they only add to a fix
	other := map[bool]string{true: "ip6", false: "ip"}[addr.Is4()]
	chains = slices.DeleteFunc(chains, func(c types.FirewallChain) bool { return c.Outbound != outbound || c.Family == other })
	return chains[:min(len(chains), maxChains)]
}

// opening is what a firewall should let through.
type opening struct {
	iface string
	udp   bool
	port  uint16 // 0 for every port and protocol
	from  string // an address or a network, for firewalld, whose rules cannot name an interface
}

// suggest adds the commands that would make the opening in each of the chains.
func suggest(d *types.Diagnosis, chains []types.FirewallChain, o opening) *types.Diagnosis {
	for _, c := range chains[:min(len(chains), maxChains)] {
		if command := o.command(c); command != "" && !slices.Contains(d.Commands, command) {
			d.Commands = append(d.Commands, command)
		}
	}
	if d.Commands != nil {
		d.Fix += "; this does so in each chain that may be the cause, and belongs in the firewall's saved rules too"
	}
	return d
}

// command returns "" if there is none that is safe to paste.
func (o opening) command(c types.FirewallChain) string {
	if slices.ContainsFunc([]string{o.iface, c.Family, c.Table, c.Name}, func(word string) bool { return !plainWord.MatchString(word) }) {
		return ""
	}
	side, direction, carrier := "i", "in", portTarget(o.udp, 0).Protocol
	if c.Outbound {
		side, direction = "o", "out"
	}
	port := func(format string) string {
		if o.port == 0 {
			return ""
		}
		return fmt.Sprintf(format, carrier, o.port)
	}
	switch c.Tool {
	case types.Nftables:
		return fmt.Sprintf("sudo nft insert rule %s %s %s %sifname %s%s accept", c.Family, c.Table, c.Name, side, o.iface, port(" %s dport %d"))
	case types.Iptables, types.IptablesLegacy:
		program := string(c.Tool)
		if c.Family == "ip6" {
			program = strings.Replace(program, "ip", "ip6", 1)
		}
		return fmt.Sprintf("sudo %s -I %s -%s %s%s -j ACCEPT", program, c.Name, side, o.iface, port(" -p %s --dport %d"))
	case types.UFW:
		return fmt.Sprintf("sudo ufw prepend allow %s on %s%s", direction, o.iface, port(" proto %s to any port %d"))
	case types.Firewalld:
		if family := map[bool]string{true: "ipv6", false: "ipv4"}[strings.Contains(o.from, ":")]; o.from != "" && !c.Outbound {
			return fmt.Sprintf("sudo firewall-cmd --add-rich-rule='rule family=%s source address=%s%s accept'", family, o.from, port(" port protocol=%s port=%d"))
		}
	}
	return ""
}

func describeChain(c types.FirewallChain) string {
	family := map[string]string{"ip": " for IPv4", "ip6": " for IPv6"}[c.Family]
	switch c.Tool {
	case types.Nftables:
		return fmt.Sprintf("the nftables chain %s %s %s", c.Family, c.Table, c.Name)
	case types.Iptables, types.IptablesLegacy:
		return fmt.Sprintf("the chain %s of %s%s", c.Name, c.Tool, family)
	default:
		return string(c.Tool) + family
	}
}
