//go:build vm

package vm_test

import (
	"path/filepath"

	"github.com/mudler/edgevpn/internal/lab"
)

// build runs a script on the builder, with no deadline but the test's.
func (w *world) build(script string, args ...string) {
	w.t.Helper()
	if out, err := w.builder.Command("sh", append([]string{"-ec", script, "sh"}, args...)...).CombinedOutput(); err != nil {
		w.t.Fatalf("%s: %v\n%s", script, err, out)
	}
}

// addPackage gives the guest edgevpn.deb, which is that of make dist but for the lab's binary.
func (w *world) addPackage() {
	w.t.Helper()
	w.pack("edgevpn.deb", "2", w.lab.Binary(), inProject(w.t, "."))
}

// addReleasedPackage gives the guest released.deb, with that version's own units and scripts.
func (w *world) addReleasedPackage() {
	w.t.Helper()
	binary := w.lab.Released()
	w.build(`mkdir released; git -c 'safe.directory=*' -C "$1" archive "$2" deploy LICENSE | tar -x -C released`, inProject(w.t, "."), lab.Release)
	w.pack("released.deb", "1", binary, filepath.Join(w.builder.Dir, "released"))
}

func (w *world) pack(name, version, binary, sources string) {
	w.t.Helper()
	w.build(`mkdir -p "$1/edgevpn/completions"; cp "$4"/deploy/package/* "$1"; cd "$1/edgevpn"
		cp -r "$4/LICENSE" "$4/deploy/systemd" .; cp "$3" edgevpn
		./edgevpn manual | gzip >edgevpn.1.gz
		for shell in bash fish zsh; do ./edgevpn completion $shell >completions/edgevpn.$shell; done
		echo 'deb: {compression: none}' >>../nfpm.yaml
		VERSION=$2 ARCH=amd64 "$5" package --config ../nfpm.yaml --target "../../files/$1"`, name, version, binary, sources, *nfpm)
}

// imageTools begins the scripts that make images. The lab has no registry, so they are made of Debian's files.
const imageTools = `
	buildah() { command buildah --root "$PWD/images" --runroot "$PWD/running" --storage-driver vfs "$@"; }
	save() { buildah push --quiet "$1" "docker-archive:files/$1.tar:$2"; }
	# Usage: libraries ROOT PROGRAM DIR
	libraries() {
		files=$(chroot "$1" ldd "$2" | grep -o '/[^ ]*')
		(cd "$1" && for file in $files; do install -D ".$file" "$OLDPWD/$3$file"; done)
	}
	# Usage: image DIR TAG COMMAND
	image() {
		printf 'FROM scratch\nCOPY . /\nENV PATH=/bin\nCMD %s\n' "$3" >"$1.file"
		buildah build --quiet --pull=never --format docker --file "$1.file" --tag "$1" "$1"
		save "$1" "$2"
	}
	root=$1/root
`

// addBusybox gives the guest busybox.tar, an image that sleeps.
func (w *world) addBusybox() {
	w.t.Helper()
	w.build(imageTools+`
		install -D "$root/usr/bin/busybox" busybox/bin/busybox
		for tool in sh sleep wget httpd; do ln -s busybox busybox/bin/$tool; done
		mkdir busybox/etc busybox/www; cp "$root/etc/passwd" "$root/etc/group" busybox/etc
		echo Hello from a container. >busybox/www/index.html
		image busybox docker.io/library/busybox:stable '["sleep", "infinity"]'`, *system)
}

// addImages gives the guest busybox.tar, nginx.tar and edgevpn.tar. For the
// last, the lab's binary stands in for the Dockerfile's first stage.
func (w *world) addImages() {
	w.t.Helper()
	w.addBusybox()
	w.build(imageTools+`
		cp -a busybox nginx; cp "$root/usr/sbin/nginx" nginx/bin; libraries "$root" /usr/sbin/nginx nginx
		mkdir -p nginx/etc/nginx nginx/var/lib/nginx nginx/run
		echo 'daemon off; events {} http { access_log off; server { listen 80; root /www; } }' >nginx/etc/nginx/nginx.conf
		image nginx docker.io/library/nginx:stable-alpine '["nginx"]'

		install -D "$2" stage/image/usr/bin/edgevpn; libraries / "$2" stage/image
		mkdir -p context stage/image/var/lib/edgevpn
		buildah build --quiet --pull=never --format docker --build-context build=stage --file "$3" --tag edgevpn context
		save edgevpn docker.io/library/edgevpn:latest`, *system, w.lab.Binary(), inProject(w.t, "Dockerfile"))
}

// loadImages gives each file of addImages to a command.
func (w *world) loadImages(command string) {
	w.t.Helper()
	for _, image := range []string{"busybox.tar", "nginx.tar", "edgevpn.tar"} {
		w.run(command + " " + image)
	}
	w.step("the images are loaded")
}
