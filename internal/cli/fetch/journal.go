package fetch

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/rebound/rebound/internal/credential"
	"github.com/rebound/rebound/internal/hostkey"
	"github.com/rebound/rebound/internal/ranges"
)

const (
	progressSize = 8 + 4    // a length and a CRC-32
	maxJournal   = 64 << 10 // far above any validator
)

// A journal says, in the lock file of a part, what that is a part of. It begins with the
// length and the checksum of the part, which are rewritten after each write, and goes on
// with a [subject] in JSON.
//
// The checksum takes the place of syncing. After a power cut, a file may have its length
// and not its bytes.
type journal struct {
	file    *os.File
	subject *subject // nil if the download cannot be resumed
	crc     uint32
	length  atomic.Int64 // read when a timeout leaves the download running
}

// A subject is what was asked for, and what the server said that it was.
type subject struct {
	Request string `json:"request"` // see [digestOf]
	ranges.Mark
}

// load reads what an earlier run wrote. What it cannot read counts as nothing.
func (j *journal) load() {
	data, err := io.ReadAll(io.NewSectionReader(j.file, 0, maxJournal))
	var s subject
	if err != nil || len(data) < progressSize || json.Unmarshal(data[progressSize:], &s) != nil {
		return
	}
	j.subject, j.crc = &s, binary.BigEndian.Uint32(data[8:])
	j.length.Store(max(int64(binary.BigEndian.Uint64(data)), 0))
}

// verify reports whether part begins with the bytes that j tells of. It copies them to w.
func (j *journal) verify(part *os.File, w io.Writer) bool {
	crc, length := crc32.NewIEEE(), j.length.Load()
	n, err := io.CopyBuffer(io.MultiWriter(crc, w), io.NewSectionReader(part, 0, length), make([]byte, bufferSize))
	return err == nil && n == length && crc.Sum32() == j.crc
}

// begin starts the journal of an empty part. s may be nil.
func (j *journal) begin(s *subject) error {
	j.subject, j.crc = s, 0
	j.length.Store(0)
	if err := j.file.Truncate(0); err != nil || s == nil {
		return err
	}
	text, err := json.Marshal(s)
	_, writeErr := j.file.WriteAt(text, progressSize)
	return cmp.Or(err, writeErr)
}

// add notes bytes that have been written to the part.
func (j *journal) add(data []byte) error {
	if j.subject == nil {
		return nil
	}
	j.crc = crc32.Update(j.crc, crc32.IEEETable, data)
	progress := binary.BigEndian.AppendUint64(make([]byte, 0, progressSize), uint64(j.length.Add(int64(len(data)))))
	_, err := j.file.WriteAt(binary.BigEndian.AppendUint32(progress, j.crc), 0)
	return err
}

// The parameters with which S3, Google Cloud Storage, CloudFront and Azure sign a link.
var (
	signature = regexp.MustCompile(`(?i)(^|&)(x-amz-signature|x-goog-signature|signature|sig)=`)
	signing   = regexp.MustCompile(`(?i)^((x-amz|x-goog)-[\w-]+|signature|expires|policy|key-pair-id|awsaccesskeyid|googleaccessid|` +
		`sig|s[tepvri]|spr|sip|sk(oid|tid|[tesv]))=`)
)

// digestOf stands for what req asks for, since two files may have the same validator. It
// leaves out what only gives access, which is new in each run and is not for storing.
func digestOf(req *http.Request) string {
	fields := strings.Split(req.URL.RawQuery, "&")
	if signature.MatchString(req.URL.RawQuery) {
		fields = slices.DeleteFunc(fields, signing.MatchString)
	}
	header := req.Header.Clone()
	maps.DeleteFunc(header, func(name string, _ []string) bool { return credential.InHeader(name) || name == "User-Agent" })
	text := fmt.Appendf(nil, "%q %q %q %q %q %q", req.URL.Scheme, hostkey.Text(req.URL), req.Host, req.URL.EscapedPath(), fields, header)
	return fmt.Sprintf("%x", sha256.Sum256(text))
}
