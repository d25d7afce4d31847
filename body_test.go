package rebound_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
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
				srv := p.serve(t, early, early, ok)
				req := request(t, "PUT", srv.URL, body(t, content))
				req.ContentLength = int64(len(content))

				do(clientOf(srv), req).is(t, 200, 3, rebound.ReasonAnswered)

				received(t, srv, 2, strings.NewReader(content))
			})
		}
	})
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

func TestABodyThatCannotBeRecordedIsSentWholeAndOnce(t *testing.T) {
	const size = 3 << 20
	eachProtocol(t, func(t *testing.T, p protocol) {
		for name, option := range map[string]func(*testing.T) rebound.Option{
			"over the limit": func(*testing.T) rebound.Option { return rebound.WithBodyBuffer(1<<10, 1<<20) },
			"no disk": func(t *testing.T) rebound.Option {
				t.Setenv("TMPDIR", filepath.Join(t.TempDir(), "missing"))
				return rebound.Option{}
			},
		} {
			t.Run(name, func(t *testing.T) {
				srv := p.serve(t, unavailable, ok)

				r := do(clientOf(srv, option(t)), request(t, "PUT", srv.URL, noise(1, size)))

				r.is(t, 503, 1, rebound.ReasonBody)
				received(t, srv, 0, noise(1, size))
			})
		}
	})
}

func TestTheBodyBufferIsSharedByCallsAndGivenBack(t *testing.T) {
	const size = 3 << 20
	waiting, resume := make(chan struct{}), make(chan struct{})
	srv := h1.serve(t, unavailable, unavailable, ok, unavailable, ok)
	client := clientOf(srv, rebound.WithBodyBuffer(1<<20, 4<<20))
	held := rebound.Override(t.Context(), rebound.WithListener(rebound.Listener{
		OnRetry: func(context.Context, rebound.Attempt, time.Duration) { close(waiting); <-resume },
	}))
	first := make(chan result)
	req := request(t, "PUT", srv.URL, noise(1, size)).WithContext(held)
	go func() { first <- do(client, req) }()
	<-waiting

	do(client, request(t, "PUT", srv.URL, noise(2, size))).is(t, 503, 1, rebound.ReasonBody)
	close(resume)
	(<-first).is(t, 200, 2, rebound.ReasonAnswered)
	do(client, request(t, "PUT", srv.URL, noise(3, size))).is(t, 200, 2, rebound.ReasonAnswered)
}

func TestNoTempFileIsVisibleOrOutlivesItsCall(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("looks for open files in /proc")
	}
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	open := func() (n int) {
		fds, _ := filepath.Glob("/proc/self/fd/*")
		for _, fd := range fds {
			if target, _ := os.Readlink(fd); strings.HasPrefix(target, dir) {
				n++
			}
		}
		return n
	}
	during := rebound.WithListener(rebound.Listener{OnRetry: func(context.Context, rebound.Attempt, time.Duration) {
		names, _ := os.ReadDir(dir)
		assert.Empty(t, names)
		assert.Equal(t, 1, open())
	}})

	for _, end := range []step{ok, unavailable, reset} {
		srv := h1.serve(t, unavailable, end)
		do(clientOf(srv, during), request(t, "PUT", srv.URL, noise(1, 2<<20)))
		assert.Zero(t, open())
	}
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

func allocatedBy(f func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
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

var rampPattern = noiseText(9, 100_003)

// A ramp is a long stream that is cheap to make and has no power-of-two period.
type ramp struct{ left int64 }

func (r *ramp) Read(p []byte) (int, error) {
	if r.left == 0 {
		return 0, io.EOF
	}
	n := copy(p, rampPattern[len(rampPattern)-int((r.left-1)%int64(len(rampPattern)))-1:])
	r.left -= int64(n)
	return n, nil
}

type zeros struct{}

func (zeros) ReadAt(p []byte, _ int64) (int, error) { clear(p); return len(p), nil }

func TestLargeUploadsKeepTheHeapFlat(t *testing.T) {
	size := testenv.Size[int64](48<<20, 1<<30)
	sparse := fileWith(t, "")
	require.NoError(t, os.Truncate(sparse.Name(), size))
	for name, body := range map[string]io.Reader{"generator": &ramp{left: size}, "file": sparse, "section": io.NewSectionReader(zeros{}, 0, size)} {
		var got int64
		sink := baseFunc(func(req *http.Request) (*http.Response, error) {
			defer req.Body.Close()
			got, _ = io.Copy(io.Discard, req.Body)
			return respond(req, 200), nil
		})

		allocated := allocatedBy(func() { do(clientOn(sink), request(t, "PUT", anyURL, body)).is(t, 200, 1, rebound.ReasonAnswered) })

		assert.Equal(t, size, got, name)
		assert.Less(t, allocated, uint64(8<<20), name)
	}
}

func TestTheBodySurvivesARefusedDialAndIsClosedOnce(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		srv := p.serve(t, ok)
		var dials atomic.Int32
		srv.Transport().DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
			if dials.Add(1) == 1 {
				addr = refusedAddr(t)
			}
			return new(net.Dialer).DialContext(ctx, network, addr)
		}
		body := streamOf("data")

		do(clientOf(srv), request(t, "PUT", srv.URL, body)).is(t, 200, 2, rebound.ReasonAnswered)

		received(t, srv, 0, strings.NewReader("data"))
		body.closedOnce(t)
	})
}

func TestTheBodyIsClosedOnceHoweverTheCallEnds(t *testing.T) {
	failingHook := rebound.WithBeforeAttempt(func(*http.Request, rebound.Attempt) error { return errors.New("no token") })
	options := []rebound.Option{{}, rebound.WithMaxAttempts(1), rebound.WithMaxAttempts(0), failingHook, rebound.WithAttemptTimeout(time.Minute)}
	eachProtocol(t, func(t *testing.T, p protocol) {
		for _, answer := range []step{ok, unavailable, reset, {Status: 503, Early: true}} {
			srv := p.serve(t, answer)
			for i, option := range options {
				for _, method := range []string{"PUT", "POST"} {
					body := streamOf("data")
					req := request(t, method, srv.URL, body)
					if i%2 == 1 {
						req.GetBody = func() (io.ReadCloser, error) { return streamOf("data"), nil }
					}
					if resp, err := clientOf(srv, option).Transport.RoundTrip(req); err == nil {
						resp.Body.Close()
					}
					body.closedOnce(t)
				}
			}
		}
	})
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

func TestTheBodysOwnErrorIsNotRetried(t *testing.T) {
	sentinel := errors.New("the disk is on fire")
	broken := func() io.ReadCloser {
		return io.NopCloser(io.MultiReader(strings.NewReader("start"), iotest.ErrReader(sentinel)))
	}
	eachProtocol(t, func(t *testing.T, p protocol) {
		for _, length := range []int64{-1, 100} {
			for _, getBody := range []func() (io.ReadCloser, error){nil, func() (io.ReadCloser, error) { return broken(), nil }} {
				srv := p.serve(t, ok)
				client := clientOf(srv)
				get(t, client, srv.URL) // warms the connection
				req := request(t, "PUT", srv.URL, broken())
				req.ContentLength, req.GetBody = length, getBody

				r := do(client, req)

				r.fails(t, 1, rebound.ReasonPermanent)
				assert.ErrorIs(t, r.err, sentinel)
				srv.Close()
				for _, got := range srv.Requests()[1:] {
					assert.False(t, got.Complete)
				}
			}
		}
	})
}

func TestWhenGetBodyFailsTheLastResponseStands(t *testing.T) {
	page := noiseText(1, 1<<20) // too long to have been kept in memory
	srv := h1.serve(t, step{Status: 503, Body: page}, ok)
	req := request(t, "PUT", srv.URL, strings.NewReader("data"))
	req.GetBody = func() (io.ReadCloser, error) { return nil, errors.New("gone") }

	r := do(clientOf(srv), req)

	r.is(t, 503, 2, rebound.ReasonBody)
	sameBytes(t, page, r.body)
	assert.ErrorContains(t, r.Attempts[1].Err, "gone")
	assert.Len(t, srv.Requests(), 1)
}

func TestAFileThatChangedIsNotSentAgain(t *testing.T) {
	file := fileWith(t, "first version")
	srv := h1.serve(t, step{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		assert.NoError(t, os.WriteFile(file.Name(), []byte("second"), 0o600))
		w.WriteHeader(http.StatusServiceUnavailable)
	})})

	do(clientOf(srv), request(t, "PUT", srv.URL, file)).is(t, 503, 1, rebound.ReasonBody)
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

// failsOnClose is like the output of a command that turns out to have failed.
type failsOnClose struct{ io.Reader }

var errExit = errors.New("exit status 2")

func (failsOnClose) Close() error { return errExit }

func TestAStreamThatFailsOnCloseIsNotCommitted(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		srv := p.serve(t, ok)

		r := do(clientOf(srv), request(t, "PUT", srv.URL, failsOnClose{strings.NewReader("half an archive")}))

		r.fails(t, 1, rebound.ReasonPermanent)
		assert.ErrorIs(t, r.err, errExit)
		srv.Close()
		for _, got := range srv.Requests() {
			assert.False(t, got.Complete)
		}
	})
}

func TestABodyThatAMockReadsOnlyInPartIsClosed(t *testing.T) {
	for _, answer := range []io.ReadCloser{nil, streamOf("answer")} {
		body := streamOf(noiseText(1, 1<<20))
		do(clientOn(baseFunc(func(req *http.Request) (*http.Response, error) {
			_, err := req.Body.Read(make([]byte, 10))
			return &http.Response{StatusCode: 200, Body: answer}, err
		})), request(t, "PUT", anyURL, body))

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
