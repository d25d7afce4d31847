// Package testdns answers the DNS queries of tests over a pipe, so that none leaves the
// process. It follows RFC 1035, section 4.1.
package testdns

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
)

// The types of record, and the codes of an answer.
const (
	TypeA    = 1
	TypeAAAA = 28
	TypeSRV  = 33

	Success       = 0
	ServerFailure = 2
	NoSuchName    = 3
)

// Resolver answers each query with a code and the data of its records. The name ends in a dot.
func Resolver(answer func(name string, recordType uint16) (code uint16, records [][]byte)) *net.Resolver {
	serve := func(conn io.ReadWriteCloser) {
		defer conn.Close()
		const headerSize, authoritativeAnswer = 12, 0x8480
		var size uint16
		_ = binary.Read(conn, binary.BigEndian, &size)
		query, _ := io.ReadAll(io.LimitReader(conn, int64(size)))
		if len(query) <= headerSize {
			return
		}
		end := headerSize + bytes.IndexByte(query[headerSize:], 0) + 1
		subject := query[headerSize : end+4] // the name, the type and the class
		code, records := answer(decodeName(subject), binary.BigEndian.Uint16(query[end:]))
		message := append(Uint16s(binary.BigEndian.Uint16(query), authoritativeAnswer|code, 1, uint16(len(records)), 0, 0), subject...)
		for _, data := range records {
			timeToLive := make([]byte, 4)
			message = slices.Concat(message, subject, timeToLive, withLength(data))
		}
		_, _ = conn.Write(withLength(message))
	}
	return &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		client, server := net.Pipe()
		go serve(server)
		return client, nil
	}}
}

// Addresses gives every name the addresses that list returns at the time.
func Addresses(list func() []string) *net.Resolver {
	return Resolver(func(_ string, recordType uint16) (code uint16, records [][]byte) {
		for _, text := range list() {
			if ip := netip.MustParseAddr(text); ip.Is4() && recordType == TypeA || ip.Is6() && recordType == TypeAAAA {
				records = append(records, ip.AsSlice())
			}
		}
		return Success, records
	})
}

// Name encodes a name that ends in a dot.
func Name(name string) (encoded []byte) {
	for label := range strings.SplitSeq(strings.TrimPrefix(name, "."), ".") {
		encoded = append(append(encoded, byte(len(label))), label...)
	}
	return encoded
}

func decodeName(encoded []byte) string {
	var name strings.Builder
	for ; encoded[0] != 0; encoded = encoded[1+encoded[0]:] {
		name.WriteString(string(encoded[1:1+encoded[0]]) + ".")
	}
	return name.String()
}

// Uint16s encodes numbers.
func Uint16s(values ...uint16) (encoded []byte) {
	for _, v := range values {
		encoded = binary.BigEndian.AppendUint16(encoded, v)
	}
	return encoded
}

func withLength(data []byte) []byte { return append(Uint16s(uint16(len(data))), data...) }
