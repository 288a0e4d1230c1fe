// Driver calls two daemons through the names of EdgeVPN 0.35's client, as a
// program does that gives machines their roles. It writes at the first and
// reads at the second.
//
//	driver HOST HOST FIRST_PEER_ID
package main

import (
	"fmt"
	"net/http"
	"os"
	"runtime"
	"slices"
	"time"

	"example.com/programs/internal/check"

	"github.com/mudler/edgevpn/api/client"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/types"
)

// daemon has the signatures of 0.35.
type daemon interface {
	Machines() ([]types.Machine, error)
	Services() ([]types.Service, error)
	Files() ([]types.File, error)
	Users() ([]types.User, error)
	Summary() (types.Summary, error)
	Ledger() (map[string]map[string]blockchain.Data, error)
	Blockchain() (blockchain.Block, error)
	GetBuckets() ([]string, error)
	GetBucketKeys(bucket string) ([]string, error)
	GetBucket(bucket string) (map[string]blockchain.Data, error)
	GetBucketKey(bucket, key string) (blockchain.Data, error)
	Put(bucket, key string, v interface{}) error
	Delete(bucket, key string) error
	DeleteBucket(bucket string) error
}

func main() {
	var first, second daemon = client.NewClient(client.WithHost(os.Args[1]), client.WithTimeout(time.Minute)),
		client.NewClient(client.WithHost(os.Args[2]), client.WithHTTPClient(&http.Client{Timeout: time.Minute}))
	list(second, os.Args[3])
	assignRoles(first, second)
	fmt.Println("done")
}

// list expects the first daemon to have an address, a service and a file, and to be a user.
func list(d daemon, first string) {
	var summary types.Summary
	check.Wait("the first daemon's entries", func() bool {
		summary = check.Must(d.Summary())
		return summary.Machines == 1 && summary.Services == 1 && summary.Files == 1 && summary.Users == 1 && summary.OnChainNodes == 1
	})
	check.Equal("the summary is the second's", summary.NodeID != "" && summary.NodeID != first && summary.BlockChain > 0 && summary.Peers > 0, true)
	machines := check.Must(d.Machines())
	check.Equal("machines", machines, []types.Machine{
		{PeerID: first, Hostname: "first", OS: runtime.GOOS, Arch: runtime.GOARCH, Address: "10.1.0.1", Version: machines[0].Version},
	})
	check.Equal("services", check.Must(d.Services()), []types.Service{{PeerID: first, Name: "web"}})
	check.Equal("files", check.Must(d.Files()), []types.File{{PeerID: first, Name: "notes"}})
	check.Equal("users", check.Must(d.Users()), []types.User{{PeerID: first, Timestamp: "today"}})
}

func assignRoles(leader, follower daemon) {
	const roles = "roles"
	waitForKeys := func(want ...string) {
		check.Wait(fmt.Sprint("the keys ", want), func() bool { return slices.Equal(check.Must(follower.GetBucketKeys(roles)), want) })
	}
	for _, key := range []string{"a", "b", "c"} {
		check.OK("Put", leader.Put(roles, key, "worker"))
	}
	waitForKeys("a", "b", "c")

	var role, encoded string
	check.OK("decode the role", check.Must(follower.GetBucketKey(roles, "a")).Unmarshal(&role))
	check.Equal("the role", role, "worker")
	const stored = "IndvcmtlciI=" // "worker", with its quotes, in base64
	check.Equal("GetBucket", check.Must(follower.GetBucket(roles))["a"], `"`+stored+`"`)
	check.Equal("Ledger", check.Must(follower.Ledger())[roles]["a"], `"`+stored+`"`)
	check.OK("decode the block's entry", check.Must(follower.Blockchain()).Storage[roles]["a"].Unmarshal(&encoded))
	check.Equal("Blockchain", encoded, stored)
	check.Equal("the bucket is listed", slices.Contains(check.Must(follower.GetBuckets()), roles), true)

	check.OK("Delete", leader.Delete(roles, "b"))
	waitForKeys("a", "c")
	check.OK("DeleteBucket", leader.DeleteBucket(roles))
	waitForKeys()
	check.Equal("the emptied bucket is listed", slices.Contains(check.Must(follower.GetBuckets()), roles), false)
}
