package platform

import (
	"fmt"
	"testing"
)

func TestServersAreReadAsTheCLibraryAndDockerWriteThem(t *testing.T) {
	const text = "# nameserver 10.0.0.1\nsearch lan\nnameserver\t10.1.0.2 # the cloud's\r\nnameserver\nnameserver fe80::1%eth0\nnameserver nonsense\n" +
		"# ExtServers: [host(127.0.0.53) 10.1.0.3 10.1.0.4]\nnameserver ::ffff:10.1.0.5"
	if got := fmt.Sprint(parseServers(text)); got != "[10.1.0.2 fe80::1%eth0 10.1.0.3 10.1.0.4 10.1.0.5]" {
		t.Errorf("got %s", got)
	}
}
