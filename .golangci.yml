version: "2"

run:
  tests: true
  build-tags: [soak]

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - asasalint
    - bidichk
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - exhaustive
    - gocheckcompilerdirectives
    - gocognit
    - gocritic
    - godox
    - intrange
    - makezero
    - mirror
    - misspell
    - modernize
    - nilnesserr
    - nolintlint
    - nosprintfhostport
    - reassign
    - revive
    - unconvert
    - usestdlibvars
    - usetesting
    - wastedassign
  settings:
    depguard:
      # Imports point down only; docs/internals/design.md has the layers.
      rules:
        protocol:
          files: ["**/pkg/protocol/**", "!$test"]
          deny:
            - {pkg: github.com/mudler/edgevpn, desc: the wire formats import nothing of ours}
        blockchain:
          files: ["**/pkg/blockchain/**", "!$test"]
          deny:
            - {pkg: github.com/mudler/edgevpn/pkg/node, desc: the ledger does no network I/O}
        below-services:
          files: ["**/pkg/blockchain/**", "**/pkg/node/**", "!$test"]
          deny:
            - {pkg: github.com/mudler/edgevpn/pkg/vpn, desc: imports point down}
            - {pkg: github.com/mudler/edgevpn/pkg/services, desc: imports point down}
        below-api:
          files: ["**/pkg/blockchain/**", "**/pkg/node/**", "**/pkg/vpn/**", "**/pkg/services/**", "!$test"]
          deny:
            - {pkg: github.com/mudler/edgevpn/pkg/api, desc: imports point down}
    errcheck:
      check-type-assertions: true
    exhaustive:
      default-signifies-exhaustive: true
    gocognit:
      min-complexity: 30
    govet:
      enable: [nilness, unusedwrite]
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: blank-imports
        - name: context-as-argument
          arguments: [{allowTypesBefore: "*testing.T,*testing.B,testing.TB"}]
        - name: context-keys-type
        - name: error-return
        - name: error-strings
        - name: exported
          arguments: [disableStutteringCheck]
        - name: indent-error-flow
        - name: package-comments
        - name: receiver-naming
        - name: superfluous-else
        - name: time-equal
        - name: unexported-return
        - name: unreachable-code
        - name: var-naming
          arguments: [[], [], [{skipPackageNameChecks: true}]]
  exclusions:
    presets:
      - std-error-handling # Close, Flush, Print and os.Remove

formatters:
  enable: [gofmt, goimports]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
