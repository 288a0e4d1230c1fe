// The test beside this folder adds the main module's Go version, requirements and go.sum when it builds these programs.
module example.com/programs

require github.com/mudler/edgevpn v0.35.4

replace github.com/mudler/edgevpn => ../../..
