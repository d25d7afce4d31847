package failover_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

// record returns the data of an SRV record for port 81, as in RFC 2782.
func record(target string, priority, weight uint16) []byte {
	return append(uint16s(priority, weight, 81), dnsName(target)...)
}

// fakeDNS answers over a pipe, with records for _orders._tcp.example.test.
func fakeDNS(t *testing.T, records ...[]byte) *net.Resolver {
	serve := func(conn io.ReadWriteCloser) {
		defer conn.Close()
		var size uint16
		assert.NoError(t, binary.Read(conn, binary.BigEndian, &size))
		query, _ := io.ReadAll(io.LimitReader(conn, int64(size)))
		_, _ = conn.Write(withLength(dnsAnswer(query, records)))
	}
	return &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		client, server := net.Pipe()
		go serve(server)
		return client, nil
	}}
}

// dnsAnswer follows RFC 1035, section 4.1.
func dnsAnswer(query []byte, records [][]byte) []byte {
	const headerSize, authoritativeAnswer, noSuchName, typeSRV, classInternet = 12, 0x8400, 3, 33, 1
	id, question := binary.BigEndian.Uint16(query), query[headerSize:]
	name := question[:bytes.IndexByte(question, 0)+1]
	flags := uint16(authoritativeAnswer)
	if !bytes.Equal(name, dnsName("_orders._tcp.example.test.")) {
		flags, records = flags|noSuchName, nil
	}
	subject := slices.Concat(name, uint16s(typeSRV, classInternet))
	answer := append(uint16s(id, flags, 1, uint16(len(records)), 0, 0), subject...)
	for _, data := range records {
		timeToLive := make([]byte, 4)
		answer = slices.Concat(answer, subject, timeToLive, withLength(data))
	}
	return answer
}

// dnsName encodes a name that ends in a dot.
func dnsName(name string) (encoded []byte) {
	for label := range strings.SplitSeq(strings.TrimPrefix(name, "."), ".") {
		encoded = append(append(encoded, byte(len(label))), label...)
	}
	return encoded
}

func withLength(data []byte) []byte { return append(uint16s(uint16(len(data))), data...) }

func uint16s(values ...uint16) (encoded []byte) {
	for _, v := range values {
		encoded = binary.BigEndian.AppendUint16(encoded, v)
	}
	return encoded
}
