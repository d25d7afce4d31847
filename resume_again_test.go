package rebound_test

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
)

const order = `{"id":7,"state":"paid","total":"12.50"}`

// inChunks sends body with no length, and breaks off after so many bytes, if that is fewer.
func inChunks(body string, h http.Header, cutAfter int) step {
	return step{Header: h, Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, body[:min(cutAfter, len(body))])
		_ = http.NewResponseController(w).Flush()
		if cutAfter < len(body) {
			time.Sleep(5 * ms) // over HTTP/2, a reset may overtake the bytes
			panic(http.ErrAbortHandler)
		}
	})}
}

// watch sends an event at each interval. It breaks after so many, or never if that is 0.
func watch(contentType string, interval time.Duration, events int) step {
	return step{Header: header("Content-Type", contentType), Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for i := 0; events == 0 || i < events; i++ {
			_, _ = fmt.Fprintf(w, "{\"event\":%d}\n", i)
			_ = http.NewResponseController(w).Flush()
			select {
			case <-time.After(interval):
			case <-r.Context().Done():
				return
			}
		}
		panic(http.ErrAbortHandler)
	})}
}

func TestACutResponseWithNoValidatorIsAskedForAgain(t *testing.T) {
	weak, zip := header("ETag", `W/"1"`), header("Content-Encoding", "gzip")
	json, part := header("Content-Type", "application/json"), header("Content-Range", "bytes 10-48/100")
	cut := func(n int64) step { return step{Body: document, CutAfter: n} }
	for name, tc := range map[string]struct {
		script []step
		want   string
	}{
		"small JSON":           {[]step{{Body: order, CutAfter: 9}, {Body: order}}, order},
		"a weak ETag":          {[]step{{Body: order, Header: weak, CutAfter: 9}, {Body: order, Header: weak}}, order},
		"a new request ID":     {[]step{{Body: order, Header: header("X-Request-Id", "1"), CutAfter: 9}, {Body: order, Header: header("X-Request-Id", "2")}}, order},
		"no length":            {[]step{inChunks(document, nil, 30_000), unavailable, inChunks(document, nil, 1e6)}, document},
		"a length only later":  {[]step{inChunks(order, nil, 9), {Body: order}}, order},
		"before the first":     {[]step{inChunks(order, json, 0), inChunks(order, json, 1e6)}, order},
		"unzipped":             {[]step{{Body: gzipped(document), Header: zip, CutAfter: 70_000}, {Body: gzipped(document), Header: zip}}, document},
		"the caller's range":   {[]step{{Status: 206, Body: order, Header: part, CutAfter: 9}, {Status: 206, Body: order, Header: part}}, order},
		"cut again and again":  {[]step{cut(100), cut(50), cut(129), unavailable, cut(70_000), cut(99_999), cut(0)}, document},
		"only the rest is new": {[]step{{Body: order, CutAfter: 9}, {Body: strings.Replace(order, "paid", "sent", 1)}}, strings.Replace(order, "paid", "sent", 1)},
	} {
		t.Run(name, func(t *testing.T) {
			eachProtocol(t, func(t *testing.T, p protocol) {
				for _, opts := range [][]rebound.Option{nil, {retryOnCode, rebound.WithAttemptTimeout(time.Minute)}} {
					srv := p.serve(t, tc.script...)

					r := get(t, clientOf(srv, opts...), srv.URL)

					require.NoError(t, r.err)
					require.NoError(t, r.readErr)
					sameBytes(t, tc.want, r.body)
					require.Len(t, srv.Requests(), len(tc.script))
					assert.Equal(t, srv.Requests()[0].Header, srv.Requests()[1].Header)
				}
			})
		})
	}
}

func TestASecondCopyThatDiffersIsAnError(t *testing.T) {
	with := func(pairs ...string) http.Header {
		h := header("Content-Type", "application/json", "Link", "</orders?after=7>; rel=next")
		for i := 0; i < len(pairs); i += 2 {
			h.Set(pairs[i], pairs[i+1])
		}
		return h
	}
	sized, unsized := step{Body: order, Header: with(), CutAfter: 9}, inChunks(order, with(), 9)
	for name, script := range map[string][]step{
		"a delivered byte":     {sized, {Body: strings.Replace(order, "7", "8", 1), Header: with()}},
		"the same, in chunks":  {unsized, inChunks(strings.Replace(order, "7", "8", 1), with(), 1e6)},
		"shorter than was got": {unsized, inChunks(order[:5], with(), 1e6)},
		"the length":           {sized, {Body: order + " ", Header: with()}},
		"no length":            {sized, inChunks(order+" ", with(), 1e6)},
		"the status":           {sized, {Status: 202, Body: order, Header: with()}},
		"an error":             {sized, {Status: 404, Body: order, Header: with()}},
		"the encoding":         {sized, {Body: order, Header: with("Content-Encoding", "br")}},
		"the type":             {sized, {Body: order, Header: with("Content-Type", "text/plain")}},
		"the version":          {sized, {Body: order, Header: with("ETag", `W/"2"`)}},
		"the next page":        {sized, {Body: order, Header: with("Link", "</orders?after=8>; rel=next")}},
	} {
		t.Run(name, func(t *testing.T) {
			eachProtocol(t, func(t *testing.T, p protocol) {
				srv := p.serve(t, script...)

				r := get(t, clientOf(srv), srv.URL)

				assert.ErrorContains(t, r.readErr, "cannot resume")
				assert.Equal(t, order[:9], r.body)
				assert.Len(t, srv.Requests(), 2)
				assert.Equal(t, rebound.ReasonPermanent, rebound.RecordOf(nil, r.readErr).Reason)
			})
		})
	}
}

func TestABodyThatStaysShortGivesTheErrorOfNetHTTP(t *testing.T) {
	for requests, cut := range map[int]step{3: {Body: order, CutAfter: 9}, 2: inChunks(order, nil, 9)} {
		srv := h1.serve(t, cut)

		r := get(t, clientOf(srv), srv.URL)

		assert.Same(t, io.ErrUnexpectedEOF, r.readErr)
		assert.Len(t, srv.Requests(), requests)
	}
}

func TestALiveStreamIsNeverContinued(t *testing.T) {
	for name, tc := range map[string]struct {
		stream   step
		requests int
	}{
		"events":                {watch("text/event-stream", 10*ms, 2), 1},
		"NDJSON":                {watch("application/x-ndjson", 10*ms, 2), 1},
		"a watch that says so":  {watch("application/vnd.kubernetes.protobuf;stream=watch", 10*ms, 2), 1},
		"a quiet watch":         {watch("application/json", 1100*ms, 1), 1},
		"a busy log":            {watch("text/plain", 20*ms, 60), 1},
		"a watch cut too early": {watch("application/json", 10*ms, 2), 2}, // only the second copy shows what it is
	} {
		t.Run(name, func(t *testing.T) {
			eachInVirtualTime(t, func(t *testing.T, p protocol) {
				srv := p.serve(t, tc.stream, watch(tc.stream.Header.Get("Content-Type"), 10*ms, 0))

				r := get(t, clientOf(srv), srv.URL)

				assert.Error(t, r.readErr)
				assert.LessOrEqual(t, len(srv.Requests()), tc.requests)
			})
		})
	}
}

func TestABodyWithNoValidatorIsRecoveredUpTo64MiB(t *testing.T) {
	const limit = 64 << 20
	for _, tc := range []struct{ size, length, requests int64 }{{limit, limit, 2}, {limit + 2, limit + 2, 1}, {limit + 2, -1, 1}} {
		var requests int64
		resp, err := clientOn(baseFunc(func(*http.Request) (*http.Response, error) {
			body := noise(1, tc.size)
			if requests++; requests == 1 {
				body = io.MultiReader(noise(1, tc.size-1), iotest.ErrReader(io.ErrUnexpectedEOF))
			}
			return &http.Response{StatusCode: 200, ContentLength: tc.length, Body: io.NopCloser(body)}, nil
		})).Get(anyURL)
		require.NoError(t, err)

		_, err = io.Copy(io.Discard, resp.Body)

		require.NoError(t, resp.Body.Close())
		assert.Equal(t, tc.requests, requests)
		assert.Equal(t, tc.requests == 2, err == nil)
	}
}

func TestOnlyALostConnectionAsksForASecondCopy(t *testing.T) {
	tooLarge, requests := errors.New("the response is too large"), 0
	r := get(t, clientOn(baseFunc(func(*http.Request) (*http.Response, error) {
		requests++
		return &http.Response{StatusCode: 200, ContentLength: 10, Body: io.NopCloser(iotest.ErrReader(tooLarge))}, nil
	})), anyURL)

	assert.Same(t, tooLarge, r.readErr)
	assert.Equal(t, 1, requests)
}

func TestAHostThatCutsEveryResponseIsNotAskedTwiceForEach(t *testing.T) {
	const calls = 2000
	for name, body := range map[string]func(n int) string{
		"the same body": func(int) string { return order },
		"a new body":    func(n int) string { return strconv.Itoa(1e6+n) + order },
	} {
		synctest.Test(t, func(t *testing.T) {
			var requests atomic.Int64
			client := &http.Client{Transport: rebound.NewTransport(baseFunc(func(*http.Request) (*http.Response, error) {
				time.Sleep(10 * ms)
				cut := io.MultiReader(strings.NewReader(body(int(requests.Add(1)))[:9]), iotest.ErrReader(io.ErrUnexpectedEOF))
				return &http.Response{StatusCode: 200, ContentLength: 100, Body: io.NopCloser(cut)}, nil
			}))}
			var callers sync.WaitGroup
			for range calls {
				callers.Go(func() { assert.ErrorIs(t, get(t, client, anyURL).readErr, io.ErrUnexpectedEOF) })
				time.Sleep(20 * ms)
			}
			callers.Wait()
			t.Logf("%s: %d requests", name, requests.Load())
			assert.LessOrEqual(t, requests.Load(), int64(calls*11/10), name)
		})
	}
}

// The versions share their starts, so that a mixture would pass for one of them at first.
func TestPropertyTheReaderGetsOneWholeResponseOrAnError(t *testing.T) {
	var recovered, failed int
	for seed := range uint64(400) {
		synctest.Test(t, func(t *testing.T) {
			dice := rand.New(rand.NewPCG(seed, 1))
			size := 2 + dice.IntN([]int{40, 400, 40_000}[dice.IntN(3)])
			versions := []string{document[:size]}
			for range 3 {
				changed := []byte(versions[0])
				changed[dice.IntN(size)]++
				changed[size-1] += byte(len(versions))
				versions = append(versions, string(changed[:size-dice.IntN(5)/4]))
			}
			var script []step
			for i := range 10 {
				body, cut := versions[dice.IntN(4)*dice.IntN(2)], 1+dice.IntN(size+i*size/2)
				script = append(script, []step{{Body: body, CutAfter: int64(cut)}, inChunks(body, nil, cut), unavailable}[(int(seed%2)+dice.IntN(8)/6*dice.IntN(3))%3])
			}
			srv := memory.serve(t, script...)
			resp, err := clientOf(srv, rebound.WithMaxAttempts(5)).Get(srv.URL)
			require.NoError(t, err)
			defer resp.Body.Close()
			before := len(srv.Requests())

			got, err := io.ReadAll([]func(io.Reader) io.Reader{iotest.HalfReader, iotest.OneByteReader}[dice.IntN(4)/3](resp.Body))

			if err != nil {
				failed++
				require.True(t, slices.ContainsFunc(versions, func(v string) bool { return strings.HasPrefix(v, string(got)) }), "seed %d", seed)
				return
			}
			require.True(t, slices.Contains(versions, string(got)), "seed %d", seed)
			require.True(t, resp.ContentLength < 0 || resp.ContentLength == int64(len(got)), "seed %d", seed)
			if len(srv.Requests()) > before {
				recovered++
			}
		})
	}
	t.Logf("%d recovered, %d failed", recovered, failed)
	assert.Greater(t, recovered, 80)
	assert.Greater(t, failed, 40)
}

func TestATricklingResponseIsNotBuffered(t *testing.T) {
	eachInVirtualTime(t, func(t *testing.T, p protocol) {
		for _, interval := range []time.Duration{time.Hour, 10 * ms} {
			srv := p.serve(t, watch("application/json", interval, 0))
			client := clientOf(srv, rebound.WithBufferedResponse(1<<20))
			client.Timeout = 8 * time.Second

			resp, err := client.Get(srv.URL)

			require.NoError(t, err)
			first := make([]byte, 12)
			_, err = io.ReadFull(resp.Body, first)
			require.NoError(t, err)
			assert.Equal(t, "{\"event\":0}\n", string(first))
			require.NoError(t, resp.Body.Close())
		}
	})
}

func TestHowLongAResponseIsBuffered(t *testing.T) {
	for name, tc := range map[string]struct {
		each, pieces int // a piece every 300 ms
		header       http.Header
		want         time.Duration
	}{
		"a trickle":             {10, 100, nil, time.Second},
		"a burst, then silence": {1 << 20, 1, nil, time.Second},
		"a flood with no end":   {100 << 10, 100, nil, 10 * time.Second},
		"slow, with a length":   {10, 100, header("Content-Length", "1000"), 99 * 300 * ms},
	} {
		synctest.Test(t, func(t *testing.T) {
			srv := memory.serve(t, step{Header: tc.header, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				for i := 0; i < tc.pieces && r.Context().Err() == nil; i++ {
					_, _ = w.Write(make([]byte, tc.each))
					_ = http.NewResponseController(w).Flush()
					time.Sleep(300 * ms)
				}
				<-r.Context().Done()
			})})
			client, start := clientOf(srv, rebound.WithBufferedResponse(1<<30)), time.Now()
			client.Timeout = time.Minute

			resp, err := client.Get(srv.URL)

			require.NoError(t, err, name)
			assert.Equal(t, tc.want, time.Since(start), name)
			require.NoError(t, resp.Body.Close())
			time.Sleep(time.Second)
		})
	}
}
