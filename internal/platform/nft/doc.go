// Package nft writes nftables tables on Linux. A Ruleset says what a table is
// to hold, and Table.Apply makes it so, whatever it held before.
package nft
