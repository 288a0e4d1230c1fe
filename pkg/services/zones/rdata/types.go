package rdata

import (
	"strconv"
	"strings"

	"github.com/miekg/dns"
)

// The types for which the library has no name.
const (
	typeWKS, typeNSAP, typeA6, typeSINK                = 11, 22, 38, 40
	typeDSYNC, typeHHIT, typeBRID, typeDOA, typeWALLET = 66, 67, 68, 259, 262
)

var furtherTypes = map[string]uint16{
	"WKS": typeWKS, "NSAP": typeNSAP, "A6": typeA6, "SINK": typeSINK,
	"DSYNC": typeDSYNC, "HHIT": typeHHIT, "BRID": typeBRID, "DOA": typeDOA, "WALLET": typeWALLET,
}

// ParseType reads a type's name in any letter case, or its number as in TYPE65280.
func ParseType(word string) (kind uint16, ok bool) {
	name := strings.ToUpper(word)
	if kind, ok = dns.StringToType[name]; ok {
		return kind, true
	} else if kind, ok = furtherTypes[name]; ok {
		return kind, true
	}
	digits, numbered := strings.CutPrefix(name, "TYPE")
	number, err := strconv.ParseUint(digits, 10, 16)
	return uint16(number), numbered && err == nil
}

// TypeName returns a type's name for a message. Older servers do not know all of them.
func TypeName(kind uint16) string {
	for name, further := range furtherTypes {
		if further == kind {
			return name
		}
	}
	return dns.Type(kind).String()
}

var layouts = newLayouts()

func newLayouts() map[uint16]layout {
	all := map[uint16]layout{}
	add := func(l layout, kinds ...uint16) {
		for _, kind := range kinds {
			all[kind] = l
		}
	}
	of := func(fields ...field) layout { return layout{fields: fields} }
	ruled := func(rule func([]byte) error, fields ...field) layout { return layout{fields, rule} }

	add(of(ipv4), dns.TypeA)
	add(of(ipv6), dns.TypeAAAA)
	add(of(name), dns.TypeNS, dns.TypeCNAME, dns.TypeDNAME, dns.TypePTR, dns.TypeMB, dns.TypeMD, dns.TypeMF, dns.TypeMG, dns.TypeMR, dns.TypeNSAPPTR)
	add(of(name, name), dns.TypeMINFO, dns.TypeRP, dns.TypeTALINK)
	add(of(u16, name), dns.TypeMX, dns.TypeKX, dns.TypeRT, dns.TypeAFSDB, dns.TypeLP)
	add(of(u16, name, name), dns.TypePX)
	add(of(u16, u16, u16, name), dns.TypeSRV)
	add(of(name, name, u32, period, period, period, period), dns.TypeSOA)
	add(ruled(checkParameters, u16, name, parameters), dns.TypeSVCB, dns.TypeHTTPS)
	add(ruled(checkNAPTR, u16, u16, oneString, oneString, oneString, name), dns.TypeNAPTR)

	add(of(manyStrings), dns.TypeTXT, dns.TypeSPF, dns.TypeAVC, dns.TypeNINFO, dns.TypeRESINFO, typeWALLET)
	add(of(oneString), dns.TypeUINFO)
	add(of(oneString, oneString), dns.TypeHINFO)
	add(of(oneString, optional(oneString)), dns.TypeISDN)
	add(of(oneString, oneString, oneString), dns.TypeGPOS)
	add(of(matching("four digits or more", `^[0-9]{4,}$`)), dns.TypeX25)
	add(of(u8, matching("a tag of letters and digits", `^[A-Za-z0-9]+$`), longString(0)), dns.TypeCAA)
	add(of(u16, u16, longString(1)), dns.TypeURI)

	add(ruled(checkDigest(3, dsDigests), u16, algorithm, digestType, hexadecimal), dns.TypeDS, dns.TypeCDS, dns.TypeDLV, dns.TypeTA)
	add(ruled(checkKey, u16, keyProtocol, algorithm, base64Text), dns.TypeDNSKEY, dns.TypeCDNSKEY)
	add(ruled(checkKEY, u16, keyProtocol, algorithm, optional(base64Text)), dns.TypeKEY)
	add(ruled(checkRKEY, u16, keyProtocol, algorithm, base64Text), dns.TypeRKEY)
	add(ruled(checkSignature, recordType, algorithm, u8, period, date, date, u16, name, base64Text), dns.TypeRRSIG, dns.TypeSIG)
	add(of(name, typeList), dns.TypeNSEC)
	add(of(name, oldTypeList), dns.TypeNXT)
	add(ruled(checkNSEC3, u8, u8, u16, salt, nextHash, optional(typeList)), dns.TypeNSEC3)
	add(of(u8, u8, u16, salt), dns.TypeNSEC3PARAM)
	add(of(u32, u16, optional(typeList)), dns.TypeCSYNC)
	add(of(recordType, mnemonic(1, map[string]uint8{"NOTIFY": 1}), u16, name), typeDSYNC)
	add(ruled(checkZONEMD, u32, u8, u8, hexadecimal), dns.TypeZONEMD)

	add(of(mnemonic(2, dns.StringToCertType), u16, algorithm, base64Text), dns.TypeCERT)
	add(ruled(checkDigest(1, map[byte]int{1: 20, 2: 32}), u8, u8, optional(hexadecimal)), dns.TypeSSHFP)
	add(of(u8, u8, u8, hexadecimal), dns.TypeTLSA, dns.TypeSMIMEA)
	add(of(base64Text), dns.TypeOPENPGPKEY, dns.TypeDHCID, typeHHIT, typeBRID)
	add(of(u8, u8, u8, gateway(0xff), base64Text), dns.TypeIPSECKEY)
	add(of(hostIdentity, names), dns.TypeHIP)

	add(of(u8, relayType, gateway(0x7f)), dns.TypeAMTRELAY)
	add(of(prefixes), dns.TypeAPL)
	add(of(location), dns.TypeLOC)
	add(of(hexGroups(6, 1, "-")), dns.TypeEUI48)
	add(of(hexGroups(8, 1, "-")), dns.TypeEUI64)
	add(of(u16, hexGroups(4, 2, ":")), dns.TypeNID, dns.TypeL64)
	add(of(u16, ipv4), dns.TypeL32)
	add(of(u32), dns.TypeUID, dns.TypeGID)
	add(of(hexadecimal), dns.TypeEID, dns.TypeNIMLOC)
	add(of(u8, u8, u8, optional(base64Text)), typeSINK)

	add(ruled(checkWKS, ipv4, u8, opaque(0)), typeWKS)
	add(of(opaque(1)), typeNSAP)
	add(ruled(checkATMA, u8, opaque(1)), dns.TypeATMA)
	add(ruled(checkA6, u8, opaque(0)), typeA6)
	add(of(u32, u32, u8, oneString, opaque(0)), typeDOA)
	return all
}
