package tun

import wireguard "golang.zx2c4.com/wireguard/tun"

func create(name string, mtu int) (wireguard.Device, error) { return wireguard.CreateTUN(name, mtu) }
