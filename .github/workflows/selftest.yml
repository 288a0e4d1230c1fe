# Runs the tunnel, and then the service, on the systems that the lab cannot stand in for.
name: selftest

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

env:
  CGO_ENABLED: "0"
  # The service's node looks for nobody.
  ALONE: --dht=false --mdns=false --natmap=false --listen-maddrs=/ip4/127.0.0.1/udp/0/quic-v1 --address=198.19.255.1/29

jobs:
  macos:
    strategy:
      fail-fast: false
      matrix:
        runner: [macos-latest, macos-15-intel]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
      - run: go build -trimpath -pgo=off -o bin/edgevpn ./cmd/edgevpn
      - name: Self-test
        run: sudo bin/edgevpn selftest
      - name: Install, test beside the service, and uninstall
        run: |
          read -ra alone <<<"$ALONE"
          bin/edgevpn -g -b >token
          sudo bin/edgevpn install --token-file token "${alone[@]}"
          sudo bin/edgevpn selftest
          sudo bin/edgevpn health
          sudo bin/edgevpn install --name renamed
          sudo bin/edgevpn status
          sudo bin/edgevpn uninstall --purge
          test ! -e "/Library/Application Support/EdgeVPN"
      - if: failure()
        run: sudo cat "/Library/Application Support/EdgeVPN/edgevpn.log" || true

  windows:
    strategy:
      fail-fast: false
      matrix:
        runner: [windows-latest, windows-11-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
      - run: go build -trimpath -pgo=off -o bin/edgevpn.exe ./cmd/edgevpn
      - name: Fetch Wintun, and check its signature
        run: |
          Invoke-WebRequest https://www.wintun.net/builds/wintun-0.14.1.zip -OutFile wintun.zip
          Expand-Archive wintun.zip -DestinationPath .
          Copy-Item "wintun/bin/$(go env GOARCH)/wintun.dll" bin
          $signature = Get-AuthenticodeSignature bin/wintun.dll
          if ($signature.Status -ne 'Valid' -or $signature.SignerCertificate.Subject -notmatch 'O=WireGuard LLC') {
            throw "wintun.dll is not signed by WireGuard: $($signature.Status)"
          }
      - name: Self-test
        run: bin/edgevpn.exe selftest
      - name: Install, test beside the service, and uninstall
        run: |
          $PSNativeCommandUseErrorActionPreference = $true
          bin/edgevpn.exe -g -b >token
          bin/edgevpn.exe install --token-file token ($env:ALONE -split ' ')
          bin/edgevpn.exe selftest
          bin/edgevpn.exe health
          bin/edgevpn.exe install --name renamed
          bin/edgevpn.exe status
          bin/edgevpn.exe uninstall --purge
          if (Test-Path "$env:ProgramData/EdgeVPN") { throw 'the state is still there' }
      - if: failure()
        run: Get-Content "$env:ProgramData/EdgeVPN/edgevpn.log" -ErrorAction SilentlyContinue
