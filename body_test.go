package rebound_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/internal/testenv"
)

func fileWith(t testing.TB, content string) *os.File {
	path := filepath.Join(t.TempDir(), "body")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	file, err := os.Open(path)
	require.NoError(t, err)
	t.Cleanup(func() { _ = file.Close() })
	return file
}

func feed(w io.WriteCloser, content string) {
	_, _ = io.WriteString(w, content)
	_ = w.Close()
}

// bodyKinds make each kind of body, holding the same content.
var bodyKinds = map[string]func(t *testing.T, content string) io.Reader{
	"bytes":   func(_ *testing.T, s string) io.Reader { return strings.NewReader(s) },
	"stream":  func(_ *testing.T, s string) io.Reader { return streamOf(s) },
	"dribble": func(_ *testing.T, s string) io.Reader { return iotest.DataErrReader(strings.NewReader(s)) },
	"buffer without GetBody": func(_ *testing.T, s string) io.Reader {
		return io.NopCloser(bytes.NewBufferString(s))
	},
	"section": func(_ *testing.T, s string) io.Reader {
		return io.NewSectionReader(strings.NewReader("<<"+s+">>"), 2, int64(len(s)))
	},
	"file at byte 100": func(t *testing.T, s string) io.Reader {
		file := fileWith(t, strings.Repeat("-", 100)+s)
		_, err := file.Seek(100, io.SeekStart)
		require.NoError(t, err)
		return file
	},
	"piped stdin": func(t *testing.T, s string) io.Reader {
		r, w, err := os.Pipe()
		require.NoError(t, err)
		go feed(w, s)
		return r
	},
	"io.Pipe": func(_ *testing.T, s string) io.Reader {
		r, w := io.Pipe()
		go feed(w, s)
		return r
	},
}

func TestEveryKindOfBodyIsReplayed(t *testing.T) {
	t.Parallel()
	eachProtocol(t, func(t *testing.T, p protocol) {
		for kind, body := range bodyKinds {
			for _, size := range []int64{0, 1 << 10, 4 << 10, 2<<20 + 1} {
				content := noiseText(1, size)
				for _, length := range []int64{-1, size} {
					t.Run(fmt.Sprintf("%s/%d/declared %d", kind, size, length), func(t *testing.T) {
						srv := p.serve(t, unavailable, unavailable, ok)
						req := request(t, "PUT", srv.URL, body(t, content))
						req.ContentLength = length

						do(clientOf(srv), req).is(t, 200, 3, rebound.ReasonAnswered)

						for i := range 3 {
							received(t, srv, i, strings.NewReader(content))
						}
					})
				}
			}
		}
	})
}

func TestAReplayDoesNotRaceWithTheAttemptBeforeIt(t *testing.T) {
	t.Parallel()
	content := noiseText(1, 8<<20)
	early := step{Status: 503, Early: true}
	eachProtocol(t, func(t *testing.T, p protocol) {
		for kind, body := range bodyKinds {
			t.Run(kind, func(t *testing.T) {
				t.Parallel()
				for _, length := range []int64{-1, int64(len(content))} {
					srv := p.serve(t, early, early, ok)
					req := request(t, "PUT", srv.URL, body(t, content))
					req.ContentLength = length

					do(clientOf(srv), req).is(t, 200, 3, rebound.ReasonAnswered)

					received(t, srv, 2, strings.NewReader(content))
				}
			})
		}
	})
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func TestAWriteThatIsStuckKeepsItsBytesWhileOthersGoOn(t *testing.T) {
	content, other := noiseText(1, 6<<20), noiseText(2, 6<<20)
	for _, stuckAt := range []int{0, 10 << 10, 200 << 10, 5 << 20, len(content) - 1} {
		var sent bytes.Buffer
		var first sync.WaitGroup
		stuck, goOn := make(chan struct{}), make(chan struct{})
		slowly := writerFunc(func(p []byte) (int, error) {
			if sent.Len() <= stuckAt && stuckAt < sent.Len()+len(p) {
				close(stuck)
				<-goOn
			}
			return sent.Write(p)
		})
		attempts := 0
		client := clientOn(baseFunc(func(req *http.Request) (*http.Response, error) {
			if attempts++; attempts == 1 {
				first.Go(func() { _, _ = io.Copy(slowly, req.Body); _ = req.Body.Close() })
				<-stuck
				return respond(req, 503), nil
			}
			_, err := io.Copy(io.Discard, req.Body)
			return respond(req, 200), errors.Join(err, req.Body.Close())
		}))

		do(client, request(t, "PUT", anyURL, streamOf(content))).is(t, 200, 2, rebound.ReasonAnswered)
		do(client, request(t, "PUT", anyURL, streamOf(other))).is(t, 200, 1, rebound.ReasonAnswered)
		close(goOn)
		first.Wait()

		require.Greater(t, sent.Len(), stuckAt)
		sameBytes(t, content[:sent.Len()], sent.String())
	}
}

func TestConcurrentUploadsNeverMix(t *testing.T) {
	var dice sync.Mutex
	luck := rand.New(rand.NewPCG(1, 2))
	srv := h2.serve(t, step{Early: true, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		dice.Lock()
		fail := luck.IntN(3) == 0
		dice.Unlock()
		if fail {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, "%x", sha256.Sum256(body))
	})})
	client := clientOf(srv, rebound.WithMaxAttempts(30), rebound.WithBudget(nil))

	var callers sync.WaitGroup
	for i := range 100 {
		callers.Go(func() {
			content := noiseText(byte(i), int64(1+i*i*20))
			r := do(client, request(t, "PUT", srv.URL, streamOf(content)))
			assert.Equal(t, fmt.Sprintf("%x", sha256.Sum256([]byte(content))), r.body)
		})
	}
	callers.Wait()
}

func TestAPipeIsRetriedWhileItsWriterWaits(t *testing.T) {
	firstByte := func(then func(http.ResponseWriter, *http.Request)) step {
		return step{Early: true, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_, _ = r.Body.Read(make([]byte, 1))
			then(w, r)
		})}
	}
	failures := map[string]step{
		"503": firstByte(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", "0")
			w.WriteHeader(http.StatusServiceUnavailable)
			_ = http.NewResponseController(w).Flush()
		}),
		"silence": firstByte(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }),
		"abort":   firstByte(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }),
	}
	for name, failure := range failures {
		t.Run(name, func(t *testing.T) {
			eachInVirtualTime(t, func(t *testing.T, p protocol) {
				body, writer := io.Pipe()
				go fmt.Fprint(writer, "first ")
				srv := p.serve(t, failure, firstByte(func(w http.ResponseWriter, r *http.Request) {
					go feed(writer, "last") // only once the retry is under way
					rest, _ := io.ReadAll(r.Body)
					_, _ = w.Write(rest)
				}))

				r := do(clientOf(srv, rebound.WithAttemptTimeout(time.Second)), request(t, "PUT", srv.URL, body))

				r.is(t, 200, 2, rebound.ReasonAnswered)
				assert.Equal(t, "irst last", r.body)
			})
		})
	}
}

func TestABlockedBodyDoesNotOutlastTheDeadline(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		srv := p.serve(t, ok)
		body, writer := io.Pipe()
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()

		r := do(clientOf(srv), request(t, "PUT", srv.URL, body).WithContext(ctx))

		assert.ErrorIs(t, r.err, context.DeadlineExceeded)
		_, err := io.Copy(writer, noise(1, 1<<20))
		assert.ErrorIs(t, err, io.ErrClosedPipe, "the writer is released")
	})
}

func TestTheUploadGoesOnAfterAnEarlyAnswer(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		srv := p.serve(t, step{Early: true, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_ = http.NewResponseController(w).Flush()
			n, _ := io.Copy(io.Discard, r.Body)
			fmt.Fprint(w, n)
		})})
		body, writer := io.Pipe()

		resp, err := clientOf(srv, rebound.WithAttemptTimeout(time.Minute), rebound.WithBufferedResponse(1<<20)).Do(request(t, "PUT", srv.URL, body))
		require.NoError(t, err)
		defer resp.Body.Close()
		feed(writer, noiseText(1, 3<<20))

		answer, err := io.ReadAll(resp.Body)
		require.NoError(t, err)
		assert.Equal(t, fmt.Sprint(3<<20), string(answer))
	})
}

// drain is a base that reads each body to its end, and fails the first.
func drain(sums *[][]byte) baseFunc {
	buf := make([]byte, 32<<10)
	return func(req *http.Request) (*http.Response, error) {
		defer req.Body.Close()
		hash := sha256.New()
		if _, err := io.CopyBuffer(hash, req.Body, buf); err != nil {
			return nil, err
		}
		if *sums = append(*sums, hash.Sum(nil)); len(*sums) == 1 {
			return respond(req, 503), nil
		}
		return respond(req, 200), nil
	}
}

func TestALongStreamIsReplayedInLittleMemory(t *testing.T) {
	size := testenv.Size[int64](48<<20, 256<<20)
	srv := h1.serve(t, unavailable, ok)

	allocated := allocatedBy(func() {
		do(clientOf(srv), request(t, "PUT", srv.URL, &ramp{left: size})).is(t, 200, 2, rebound.ReasonAnswered)
	})

	t.Logf("%.1f MiB allocated, the server's share included", float64(allocated)/(1<<20))
	assert.LessOrEqual(t, allocated, uint64(16<<20))
	received(t, srv, 1, &ramp{left: size})
}

func TestGetBodySurvivesForRedirectsAndHiddenRetries(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		srv := p.serve(t, unavailable, step{Status: 307, Header: header("Location", "/moved")}, ok)
		independent := baseFunc(func(req *http.Request) (*http.Response, error) {
			if req.Response == nil { // http.Client leaves GetBody off later hops of some redirects
				a, _ := req.GetBody()
				b, _ := req.GetBody()
				fromA, _ := io.ReadAll(a)
				fromB, _ := io.ReadAll(b)
				assert.Equal(t, "datadata", string(fromA)+string(fromB))
			}
			return srv.Transport().RoundTrip(req)
		})

		do(clientOn(independent), request(t, "PUT", srv.URL, strings.NewReader("data"))).is(t, 200, 1, rebound.ReasonAnswered)

		received(t, srv, 2, strings.NewReader("data"))
	})
}

// shouting has the ReadAt and Seek of its file, but a Read of its own.
type shouting struct{ *os.File }

func (s shouting) Read(p []byte) (int, error) {
	n, err := s.File.Read(p)
	return copy(p, bytes.ToUpper(p[:n])), err
}

func TestAWrapperAroundAFileIsReplayedAsItReads(t *testing.T) {
	var sums [][]byte
	do(clientOn(drain(&sums)), request(t, "PUT", anyURL, shouting{fileWith(t, "quiet")})).is(t, 200, 2, rebound.ReasonAnswered)

	want := sha256.Sum256([]byte("QUIET"))
	assert.Equal(t, [][]byte{want[:], want[:]}, sums)
}

func TestPropertyAReplayIsWholeOrAbsent(t *testing.T) {
	t.Parallel()
	for seed := range testenv.Size[uint64](100, 300) {
		dice := rand.New(rand.NewPCG(seed, 0))
		content := noiseText(byte(seed), dice.Int64N(400<<10))
		failures := dice.IntN(3)
		base := baseFunc(func(req *http.Request) (*http.Response, error) {
			defer req.Body.Close()
			limit := int64(len(content)) + 1
			if failures > 0 {
				limit = dice.Int64N(2 * limit)
			}
			got, err := io.ReadAll(io.LimitReader(req.Body, limit))
			require.NoError(t, err, "seed %d", seed)
			sameBytes(t, content[:min(limit, int64(len(content)))], string(got))
			if failures--; failures >= 0 {
				return nil, io.ErrUnexpectedEOF
			}
			return respond(req, 200), nil
		})
		total := dice.Int64N(800 << 10)
		body := &stream{Reader: iotest.HalfReader(strings.NewReader(content))}

		r := do(clientOn(base, rebound.WithBackoff(rebound.Constant(0)), rebound.WithBodyBuffer(dice.Int64N(100<<10), total)), request(t, "PUT", anyURL, body))

		if r.Reason != rebound.ReasonAnswered {
			require.Equal(t, rebound.ReasonBody, r.Reason, "seed %d", seed)
			require.Greater(t, int64(len(content)), total, "seed %d", seed)
		}
		body.closedOnce(t)
	}
}

func TestTrailersMayBeSetWhileARetryIsBeingWritten(t *testing.T) {
	srv := h2.serve(t, step{Status: 503, Early: true}, ok)
	body, writer := io.Pipe()
	req := request(t, "PUT", srv.URL, body)
	req.Trailer = http.Header{"X-Sum": nil}
	go func() {
		fmt.Fprint(writer, "data")
		for range 50 {
			req.Trailer.Set("X-Sum", "final")
			time.Sleep(ms)
		}
		_ = writer.Close()
	}()

	require.NoError(t, do(clientOf(srv), req).err)

	assert.Equal(t, "final", srv.Requests()[1].Trailer.Get("X-Sum"))
}
