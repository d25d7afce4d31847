package rebound_test

import (
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
)

func TestResumeNeverSplices(t *testing.T) {
	other := noiseText(8, 100_000)
	piece := func(contentRange string, pairs ...string) step {
		return step{Status: 206, Body: other[30_000:], Header: header(append(pairs, "Content-Range", contentRange)...)}
	}
	const right = "bytes 30000-99999/100000"
	for name, next := range map[string]step{
		"a new version":         ranged(other, header("ETag", `"v2"`), 0),
		"If-Range ignored":      piece(right, "ETag", `"v2"`),
		"a weak validator":      piece(right, "ETag", `W/"v1"`),
		"no validator":          piece(right),
		"a later range":         piece("bytes 30001-100000/100001", "ETag", `"v1"`),
		"a gap":                 {Status: 206, Body: other[40_000:], Header: header("ETag", `"v1"`, "Content-Range", "bytes 40000-99999/100000")},
		"another length":        piece("bytes 30000-99999/200000", "ETag", `"v1"`),
		"a range that lies":     piece("bytes 30000-49999/100000", "ETag", `"v1"`),
		"no range":              piece("", "ETag", `"v1"`),
		"another encoding":      piece(right, "ETag", `"v1"`, "Content-Encoding", "br"),
		"a whole of other size": {Body: other[:90_000], Header: strong},
		"404":                   {Status: 404, Body: other, Header: strong},
		"416":                   {Status: 416, Header: strong},
		"a redirect":            {Status: 302, Header: header("Location", "/login")},
		"503 for good":          {Status: 503, Body: other, Header: strong},
		"resets for good":       reset,
	} {
		t.Run(name, func(t *testing.T) {
			eachProtocol(t, func(t *testing.T, p protocol) {
				srv := p.serve(t, ranged(document, strong, 30_000), next)

				r := get(t, clientOf(srv, cached), srv.URL)

				require.Error(t, r.readErr)
				assert.NotErrorIs(t, r.readErr, io.EOF)
				sameBytes(t, document[:30_000], r.body)
				assert.LessOrEqual(t, len(srv.Requests()), 4, "each way to ask is tried once")
				assert.True(t, rebound.RecordOf(nil, r.readErr).Final.Resume)
			})
		})
	}
}

func TestAFailedChecksumIsNotMendedByASecondCopy(t *testing.T) {
	zipped, zip := gzipped(document), header("ETag", `"v1"`, "Content-Encoding", "gzip")
	damaged := []byte(zipped)
	damaged[1000]++
	srv := h1.serve(t, step{Body: string(damaged), Header: zip}, step{Body: zipped, Header: zip})

	assert.ErrorIs(t, get(t, clientOf(srv), srv.URL).readErr, gzip.ErrChecksum)
}

func TestPropertyADownloadIsExactOrFails(t *testing.T) {
	t.Parallel()
	versions := []string{document, noiseText(8, 100_000)}
	var exact int
	for seed := range uint64(300) {
		synctest.Test(t, func(t *testing.T) {
			dice := rand.New(rand.NewPCG(seed, 0))
			script := []step{ranged(document, strong, 1+dice.Int64N(100_000))}
			for range 12 {
				v := dice.IntN(12) / 11
				h, cut := header("ETag", fmt.Sprintf(`"v%d"`, v+1)), dice.Int64N(120_000)
				script = append(script, []step{ranged(versions[v], h, cut), ranged(versions[v], h, cut), {Body: versions[v], Header: h, CutAfter: cut}, unavailable, reset}[dice.IntN(5)])
			}
			srv := memory.serve(t, script...)
			from := dice.IntN(2) * dice.IntN(50_000)
			to := 100_000 - dice.IntN(2)*dice.IntN(40_000)
			req := request(t, "GET", srv.URL, nil)
			req.Header.Set("Range", fmt.Sprintf("bytes=%d-%d", from, to-1))

			r := do(clientOf(srv, rebound.WithMaxAttempts(5)), req)

			if r.readErr == nil {
				exact++
			} else {
				to = from + len(r.body)
			}
			sameBytes(t, document[from:to], r.body)
		})
	}
	assert.Greater(t, exact, 200)
}

func FuzzContentRange(f *testing.F) {
	for _, seed := range []string{"bytes 4-9/10", "bytes 0-5/10", "bytes 4-9/*", "bytes */10", "bytes 9-4/10"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, contentRange string) {
		const content = "0123456789"
		base := baseFunc(func(req *http.Request) (*http.Response, error) {
			if req.Header.Get("Range") == "" {
				return &http.Response{StatusCode: 200, Header: strong, ContentLength: 10, Body: io.NopCloser(io.MultiReader(strings.NewReader(content[:4]), iotest.ErrReader(io.ErrUnexpectedEOF)))}, nil
			}
			// An honest body for whatever start the header can be read to claim.
			var from int
			_, _ = fmt.Sscanf(strings.TrimLeft(strings.ToLower(contentRange), "bytes= \t\r\n"), "%d", &from)
			body := content[min(max(from, 0), 10):]
			return &http.Response{StatusCode: 206, Header: header("ETag", `"v1"`, "Content-Range", contentRange), ContentLength: int64(len(body)), Body: streamOf(body)}, nil
		})

		r := get(t, clientOn(base), anyURL)

		require.True(t, strings.HasPrefix(content, r.body))
		require.Equal(t, r.readErr == nil, r.body == content)
	})
}

func TestResumeLeavesTheVerdictsOfABaseAlone(t *testing.T) {
	serving := func(body io.Reader) *http.Client {
		return clientOn(baseFunc(func(req *http.Request) (*http.Response, error) {
			assert.Empty(t, req.Header.Get("Range"))
			return &http.Response{StatusCode: 200, Header: strong, ContentLength: 10, Body: io.NopCloser(body)}, nil
		}))
	}
	mismatch := errors.New("checksum mismatch")

	assert.ErrorIs(t, get(t, serving(io.MultiReader(strings.NewReader("0123456789"), iotest.ErrReader(mismatch))), anyURL).readErr, mismatch)

	r := get(t, serving(strings.NewReader("3456789")), anyURL) // rewritten, with the length left as it was
	require.NoError(t, r.readErr)
	assert.Equal(t, "3456789", r.body)
}

func TestAPieceWhoseBreakWouldNotShowIsRefused(t *testing.T) {
	srv := h1.serve(t,
		step{Body: document, CutAfter: 30_000, Header: header("ETag", `"v1"`, "Transfer-Encoding", "chunked")},
		step{Body: document, CutAfter: 60_000, Header: header("ETag", `"v1"`, "Transfer-Encoding", "identity")})

	assert.ErrorContains(t, get(t, clientOf(srv), srv.URL).readErr, "where the content ends")
}

func TestAHangUpDuringAResumeIsNotTheEndOfTheBody(t *testing.T) {
	srv := h1.serve(t, ranged(document, strong, 30_000))
	client := clientOn(baseFunc(func(req *http.Request) (*http.Response, error) {
		if req.Header.Get("Range") != "" {
			return nil, io.EOF
		}
		return srv.Transport().RoundTrip(req)
	}))

	err := get(t, client, srv.URL).readErr

	assert.NotErrorIs(t, err, io.EOF)
	assert.Equal(t, "3 attempts (connection, connection, connection), no attempts left", rebound.RecordOf(nil, err).String())
}
