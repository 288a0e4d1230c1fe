# scripts/dist runs nfpm with this file, in a folder that holds one architecture's files.
name: edgevpn
arch: ${ARCH}
version: ${VERSION}
section: net
maintainer: The EdgeVPN project
description: |-
  full-mesh VPN from one shared token, with no server
  Run `edgevpn up` with a network's token to start it at every boot.
license: Apache-2.0
umask: 0o022
contents:
  - {src: edgevpn, dst: /usr/bin/edgevpn}
  - {src: systemd/*.service, dst: /lib/systemd/system/, packager: deb}
  - {src: systemd/*.service, dst: /usr/lib/systemd/system/, packager: rpm}
  - {src: edgevpn.1.gz, dst: /usr/share/man/man1/edgevpn.1.gz}
  - {src: completions/edgevpn.bash, dst: /usr/share/bash-completion/completions/edgevpn}
  - {src: completions/edgevpn.fish, dst: /usr/share/fish/vendor_completions.d/edgevpn.fish}
  - {src: completions/edgevpn.zsh, dst: /usr/share/zsh/vendor-completions/_edgevpn, packager: deb}
  - {src: completions/edgevpn.zsh, dst: /usr/share/zsh/site-functions/_edgevpn, packager: rpm}
  - {src: LICENSE, dst: /usr/share/doc/edgevpn/copyright}
scripts:
  postinstall: ../postinstall
  preremove: ../preremove
  postremove: ../postremove
