package rebound_test

import (
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/reboundtest"
)

// quirky is [ranged] behind a quirk, which may change the request, or return a status to
// answer with.
func quirky(s step, quirk func(*http.Request) int) step {
	serve := s.Handler
	s.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r = r.Clone(r.Context()); quirk(r) != 0 {
			w.WriteHeader(quirk(r))
			return
		}
		serve.ServeHTTP(w, r)
	})
	return s
}

func refusing(name string, status int) func(*http.Request) int {
	return func(r *http.Request) int {
		if r.Header.Get(name) != "" {
			return status
		}
		return 0
	}
}

// likeOldAzure takes only a range with both ends.
func likeOldAzure(r *http.Request) int {
	if strings.HasSuffix(r.Header.Get("Range"), "-") {
		r.Header.Del("Range")
	}
	return 0
}

func rangesAsked(srv *reboundtest.Server) (asked []string) {
	for _, r := range srv.Requests()[1:] {
		asked = append(asked, strings.TrimSpace(r.Header.Get("Range")+" "+r.Header.Get("If-Range")))
	}
	return asked
}

func TestResumeTriesTheNextWayToAsk(t *testing.T) {
	const ifRange, plain = `bytes=60000- "v1"`, "bytes=60000-99999"
	cut, whole := ranged(document, strong, 60_000), ranged(document, strong, 0)
	azure := ranged(document, header("ETag", "0x8D764B46B9CE392"), 60_000)
	rest := func(pairs ...string) step {
		return step{Status: 206, Body: document[60_000:], Header: header(append(pairs, "Content-Range", "bytes 60000-99999/100000")...)}
	}
	nothing := inChunks(document, strong, 0)
	encoded := header("ETag", `"v1"`, "Content-Encoding", "br")
	for name, tc := range map[string]struct {
		script []step
		asked  []string
	}{
		"Range is forbidden":      {[]step{cut, quirky(whole, refusing("Range", 403))}, []string{ifRange, ""}},
		"Range is not known":      {[]step{cut, quirky(whole, refusing("Range", 416))}, []string{ifRange, plain, ""}},
		"If-Range is refused":     {[]step{quirky(cut, refusing("If-Range", 400))}, []string{ifRange, plain}},
		"an open end is ignored":  {[]step{quirky(cut, likeOldAzure)}, []string{ifRange, plain}},
		"an ETag with no quotes":  {[]step{quirky(azure, likeOldAzure)}, []string{plain}},
		"a piece brings nothing":  {[]step{cut, nothing, whole}, []string{ifRange, plain}},
		"no Last-Modified in 206": {[]step{ranged(document, nil, 60_000), rest()}, []string{"bytes=60000- " + lastYear.Format(http.TimeFormat)}},
		"no encoding in 206":      {[]step{{Body: document, Header: encoded, CutAfter: 60_000}, rest("ETag", `"v1"`)}, []string{ifRange}},
		"no ETag in 206":          {[]step{cut, rest(), rest(), whole}, []string{ifRange, plain, ""}},
		"what worked comes first": {[]step{cut, {Status: 400}, ranged(document, strong, 30_000)}, []string{ifRange, plain, "bytes=90000-99999"}},

		// With no length to compare, the 206 may be a part of the content before it was encoded.
		"encoded on the fly": {
			[]step{inChunks(document, encoded, 60_000), ranged(noiseText(8, 200_000), strong, 0), ranged(noiseText(8, 200_000), strong, 0), inChunks(document, encoded, 1e6)},
			[]string{`bytes=59999- "v1"`, "bytes=59999-", ""},
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachProtocol(t, func(t *testing.T, p protocol) {
				srv := p.serve(t, tc.script...)

				r := get(t, clientOf(srv), srv.URL)

				require.NoError(t, r.readErr)
				sameBytes(t, document, r.body)
				assert.Equal(t, tc.asked, rangesAsked(srv))
			})
		})
	}
}

func TestASignedRangeIsAskedForAsItWasSigned(t *testing.T) {
	const signed = "bytes=1000-89999"
	checkSignature := func(r *http.Request) int {
		if r.Header.Get("Range") != signed {
			return 403
		}
		return 0
	}
	eachProtocol(t, func(t *testing.T, p protocol) {
		srv := p.serve(t, ranged(document, strong, 30_000), quirky(ranged(document, strong, 0), checkSignature))
		req := request(t, "GET", srv.URL, nil)
		req.Header.Set("Range", signed)

		r := do(clientOf(srv, rebound.WithMaxAttempts(2)), req)

		require.NoError(t, r.readErr, "a refusal uses up no attempt")
		sameBytes(t, document[1000:90_000], r.body)
	})
}

// An issuer redirects to links at a store, each of which works once.
type issuer struct {
	api, store *reboundtest.Server
	issued     atomic.Int64
}

// newIssuer takes the link for each number, with STORE for the store, and what each serves.
func newIssuer(t *testing.T, p protocol, link func(n int64) string, files ...step) *issuer {
	var s issuer
	var used atomic.Int64
	s.store = p.serve(t, step{CutAfter: files[0].CutAfter, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		n := s.issued.Load()
		if "STORE"+r.URL.RequestURI() != link(n) || used.Swap(n) == n {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		file := files[min(int(n), len(files))-1]
		maps.Copy(w.Header(), file.Header)
		file.Handler.ServeHTTP(w, r)
	})})
	s.api = p.serve(t, step{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, strings.Replace(link(s.issued.Add(1)), "STORE", s.store.URL, 1), http.StatusSeeOther)
	})})
	return &s
}

func (s *issuer) client(opts ...rebound.Option) *http.Client {
	return clientOn(baseFunc(func(req *http.Request) (*http.Response, error) {
		if strings.HasPrefix(req.URL.String(), s.api.URL+"/") {
			return s.api.Transport().RoundTrip(req)
		}
		return s.store.Transport().RoundTrip(req)
	}), opts...)
}

func signedInQuery(n int64) string { return fmt.Sprintf("STORE/file?signature=secret%d", n) }
func signedInPath(n int64) string  { return fmt.Sprintf("STORE/%d/file", n) }

func TestAnExpiredLinkIsRenewedAtTheFirstURL(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		s := newIssuer(t, p, signedInQuery, ranged(document, strong, 30_000))
		sign := rebound.WithBeforeAttempt(func(req *http.Request, _ rebound.Attempt) error {
			req.Header.Set("X-Hook-Key", "hook")
			return nil
		})
		client := s.client()
		client.Timeout = time.Minute // gives each step a context of its own, which ends with it
		client.CheckRedirect = func(req *http.Request, _ []*http.Request) error {
			req.Header.Del("Authorization")
			return nil
		}
		req := request(t, "GET", s.api.URL+"/latest", nil).WithContext(rebound.Override(t.Context(), sign))
		req.Header.Set("Authorization", "caller")

		r := do(client, req)

		require.NoError(t, r.readErr)
		sameBytes(t, document, r.body)
		require.Len(t, s.api.Requests(), 4)
		for _, got := range s.api.Requests() {
			assert.Equal(t, "caller hook", got.Header.Get("Authorization")+" "+got.Header.Get("X-Hook-Key")+got.Header.Get("Range"))
		}
		for _, got := range s.store.Requests() {
			assert.Empty(t, got.Header.Get("Authorization")+got.Header.Get("X-Hook-Key"))
		}
	})
}

func TestANewLinkIsTrustedNoFurtherThanTheOld(t *testing.T) {
	other := noiseText(8, 100_000)
	file := ranged(document, strong, 30_000)
	eachProtocol(t, func(t *testing.T, p protocol) {
		elsewhere := p.serve(t, ranged(document, strong, 0))
		for want, s := range map[string]*issuer{
			"another origin": newIssuer(t, p, func(n int64) string {
				return []string{signedInQuery(1), elsewhere.URL + "/file?signature=secret"}[min(n, 2)-1]
			}, file),
			"answered 403": newIssuer(t, p, signedInQuery, file, quirky(file, func(*http.Request) int { return 403 })),

			// Another file may have the same ETag or date.
			"content has changed": newIssuer(t, p, signedInPath, file, ranged(other, strong, 0)),
			"has changed":         newIssuer(t, p, signedInQuery, ranged(document, nil, 30_000), ranged(other, nil, 0)),
		} {
			r := get(t, s.client(), s.api.URL+"/latest")

			require.ErrorContains(t, r.readErr, want)
			assert.NotContains(t, r.readErr.Error(), "secret")
			sameBytes(t, document[:30_000], r.body)
			assert.Len(t, s.api.Requests(), 2)
		}
		assert.Empty(t, elsewhere.Requests())
	})
}

func TestALinkWithANewPathIsCheckedByteForByte(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		link := func(path string) step { return step{Status: 302, Header: header("Location", path)} }
		srv := p.serve(t, link("/1/file"), ranged(document, strong, 30_000), step{Status: 403}, step{Status: 403}, link("/2/file"), ranged(document, strong, 0))

		r := get(t, clientOf(srv), srv.URL)

		require.NoError(t, r.readErr)
		sameBytes(t, document, r.body)
		assert.Empty(t, srv.Requests()[5].Header.Get("Range"))
	})
}

func TestAWriteIsNotRepeatedForANewLink(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		s := newIssuer(t, p, signedInQuery, ranged(document, strong, 30_000))

		r := do(s.client(), request(t, "POST", s.api.URL+"/exports", nil))

		assert.ErrorContains(t, r.readErr, "answered 403")
		assert.Len(t, s.api.Requests(), 1)
	})
}

func TestPropertyEveryWayToAskIsExactOrFails(t *testing.T) {
	versions := []string{document[:5000], document[:2500] + noiseText(8, 2500)}
	quirks := []func(*http.Request) int{
		likeOldAzure, refusing("Range", 403), refusing("Range", 416), refusing("If-Range", 400),
		func(*http.Request) int { return 0 },
		func(*http.Request) int { return 403 },
		func(r *http.Request) int { r.Header.Del("If-Range"); return 0 },
	}
	var exact, failed int
	for seed := range uint64(400) {
		synctest.Test(t, func(t *testing.T) {
			dice := rand.New(rand.NewPCG(seed, 2))
			etag := []string{`"v%d"`, "0x8D764B46B9CE39%d"}[dice.IntN(2)]
			file := func(v int, cut int64) step { return ranged(versions[v], header("ETag", fmt.Sprintf(etag, v)), cut) }
			script := []step{file(0, 1+dice.Int64N(4999))}
			for range 20 {
				script = append(script, quirky(file(dice.IntN(10)/9, dice.Int64N(7000)), quirks[dice.IntN(len(quirks))]))
			}
			var next atomic.Int64
			store := memory.serve(t, script...)
			client := clientOn(baseFunc(func(req *http.Request) (*http.Response, error) {
				if req.URL.Path != "/path" {
					return store.Transport().RoundTrip(req)
				}
				resp := respond(req, 302)
				resp.Header.Set("Location", fmt.Sprintf("%s/file?n=%d", store.URL, next.Add(1)))
				return resp, nil
			}), rebound.WithBackoff(rebound.Constant(time.Second)))

			resp, err := client.Get(anyURL)
			require.NoError(t, err)
			defer resp.Body.Close()
			got, err := io.ReadAll(resp.Body)

			require.True(t, strings.HasPrefix(versions[0], string(got)), "seed %d", seed)
			require.Equal(t, len(got) == 5000, err == nil, "seed %d", seed)
			if err == nil {
				exact++
			} else {
				failed++
			}
		})
	}
	t.Logf("%d exact, %d failed", exact, failed)
	assert.Greater(t, exact, 280)
	assert.Positive(t, failed)
}
