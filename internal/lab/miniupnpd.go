package lab

import (
	"fmt"
	"os"
	"path/filepath"
)

// MiniUPnPd starts that port mapping daemon, which most home routers run. config
// says which protocols it speaks. It refuses to work with an outer address that is
// reserved, as those of Internet are. mappings returns the rules that it has now.
func (r *Router) MiniUPnPd(config string) (mappings func() string) {
	r.lab.t.Helper()
	program := "miniupnpd"
	if !installed(program) {
		program = filepath.Join(os.Getenv(envModuleRoot), "bin", "miniupnpd", "usr", "sbin", "miniupnpd")
		r.lab.Require(program)
	}
	r.Nft(`table inet upnp {
		chain allowed {}
		chain inward {}
		chain outward {}
		chain prerouting { type nat hook prerouting priority dstnat - 1; jump inward; }
	}`)
	path := r.WriteFile("miniupnpd.conf", fmt.Sprintf(`ext_ifname=%s
listening_ip=%s
ipv6_disable=yes
secure_mode=yes
uuid=00000000-0000-4000-8000-000000000001
upnp_table_name=upnp
upnp_nat_table_name=upnp
upnp_forward_chain=allowed
upnp_nat_chain=inward
upnp_nat_postrouting_chain=outward
%s
`, r.Link().Name, r.links[0].Name, config))
	r.Spawn(program, "-d", "-f", path, "-P", filepath.Join(r.Dir, "miniupnpd.pid")).WaitLog("istening", Patience)
	return func() string { return r.Run("nft", "list", "chain", "inet", "upnp", "inward") }
}
