package evidence_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/internal/evidence"
	"github.com/rebound/rebound/internal/guardtest"
	"github.com/rebound/rebound/reboundtest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type (
	step     = reboundtest.Step
	verdicts = []evidence.Verdict
)

// A witness is a client whose one guard notes the evidence.
type witness struct {
	*http.Client
	t   *testing.T
	url string

	judge    evidence.Judge
	last     evidence.Finding
	verdicts verdicts
	breaks   int
}

func newWitness(t *testing.T, srv *reboundtest.Server, opts ...rebound.Option) *witness {
	t.Cleanup(srv.Close)
	w := &witness{t: t, url: srv.URL}
	opts = append([]rebound.Option{rebound.WithGuard(w), rebound.WithMaxAttempts(1), rebound.WithBudget(nil)}, opts...)
	w.Client = &http.Client{Transport: rebound.NewTransport(srv.Transport(), opts...)}
	return w
}

func (*witness) Stage() rebound.Stage { return rebound.StageBreaker }

func (w *witness) Send(req *http.Request, next rebound.Next) rebound.Attempt {
	a := next.Send(req)
	w.last = w.judge.Weigh(req, next, &a)
	w.verdicts = append(w.verdicts, w.last.Verdict)
	if w.last.Verdict == evidence.Success {
		evidence.WatchBody(req, &a, func(error) { w.breaks++ })
	}
	return a
}

// call makes a PUT within a deadline, and returns what its last attempt showed.
func (w *witness) call(deadline time.Duration, body io.Reader) evidence.Finding {
	ctx, cancel := context.WithTimeout(w.t.Context(), deadline)
	defer cancel()
	guardtest.Call(w.Client, guardtest.Request(ctx, w.t, "PUT", w.url, body))
	return w.last
}

func TestWhatAResponseCountsAs(t *testing.T) {
	for name, c := range map[string]struct {
		script []step
		want   verdicts
	}{
		"404":              {[]step{{Status: 404}}, verdicts{evidence.Success}},
		"503 and a reset":  {[]step{{Status: 503}, {Reset: true}, {Status: 503}}, verdicts{evidence.Failure, evidence.Failure, evidence.Failure}},
		"429":              {[]step{{Status: 429}, {}}, verdicts{evidence.Throttled, evidence.Success}},
		"a spent quota":    {[]step{{Status: 403, Header: http.Header{"X-Ratelimit-Remaining": {"0"}, "X-Ratelimit-Reset": {"1"}}}, {}}, verdicts{evidence.Throttled, evidence.Success}},
		"500, 503, 500":    {[]step{{Status: 500}, {Status: 503}, {Status: 500}}, verdicts{evidence.Failure, evidence.Failure, evidence.Repeated}},
		"503, 500, 500":    {[]step{{Status: 503}, {Status: 500}}, verdicts{evidence.Failure, evidence.Failure, evidence.Repeated}},
		"gRPC UNAVAILABLE": {[]step{{Header: http.Header{"Grpc-Status": {"14"}}}}, verdicts{evidence.Failure}},
		"gRPC NOT_FOUND":   {[]step{{Header: http.Header{"Grpc-Status": {"5"}}}}, verdicts{evidence.Success}},
	} {
		guardtest.Bubble(t, name, func(t *testing.T) {
			w := newWitness(t, reboundtest.NewMemoryServer(c.script...), rebound.WithMaxAttempts(3))
			w.call(time.Hour, nil)
			assert.Equal(t, c.want, w.verdicts)
		})
	}
}

func TestAHangCountsOnlyWhileOthersAreAnsweredSooner(t *testing.T) {
	hang, answer := step{Delay: time.Hour}, step{Delay: time.Second}
	synctest.Test(t, func(t *testing.T) {
		w := newWitness(t, reboundtest.NewMemoryServer(hang, answer, step{Delay: 45 * time.Second}, hang))
		assert.Equal(t, evidence.Finding{Took: 3 * time.Second}, w.call(3*time.Second, nil), "nothing has been answered")
		w.call(time.Hour, nil)
		w.call(time.Hour, nil) // one long poll does not change what is usual
		assert.Equal(t, evidence.None, w.call(time.Second, nil).Verdict, "the caller was in a hurry")
		assert.Equal(t, evidence.Finding{Verdict: evidence.Failure, Took: 3 * time.Second, TimedOut: true}, w.call(3*time.Second, nil))

		w.Timeout = 3 * time.Second
		assert.Equal(t, evidence.Failure, w.call(time.Hour, nil).Verdict, "Client.Timeout is a deadline too")

		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(2*time.Second, cancel)
		guardtest.Call(w.Client, guardtest.Request(ctx, t, "GET", w.url, nil))
		assert.Equal(t, evidence.Finding{Took: 2 * time.Second}, w.last, "a caller may cancel for any reason")

		time.Sleep(time.Minute)
		assert.Equal(t, evidence.None, w.call(3*time.Second, nil).Verdict, "the answers are too old to compare with")
	})
}

func TestTheCallersUploadIsNotTheHostsTime(t *testing.T) {
	impatient := step{Early: true, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.CopyN(io.Discard, r.Body, 3)
		w.Header().Set("Connection", "close")
		w.WriteHeader(http.StatusRequestTimeout)
	})}
	timeout := rebound.WithAttemptTimeout(3 * time.Second)
	for name, c := range map[string]struct {
		step     step
		opts     []rebound.Option
		deadline time.Duration
		bytes    int
		want     evidence.Finding
	}{
		"an answer":            {step{Delay: time.Second}, nil, time.Hour, 5, evidence.Finding{Verdict: evidence.Success, Took: time.Second}},
		"an attempt timeout":   {step{}, []rebound.Option{timeout}, time.Hour, 5, evidence.Finding{}},
		"the deadline":         {step{}, nil, 3 * time.Second, 5, evidence.Finding{}},
		"the server's timeout": {impatient, nil, time.Hour, 5, evidence.Finding{}},
		"a 503":                {step{Status: 503}, nil, time.Hour, 5, evidence.Finding{Verdict: evidence.Failure}},
		"a hang after it":      {step{Delay: time.Hour}, []rebound.Option{timeout}, time.Hour, 1, evidence.Finding{Verdict: evidence.Failure, Took: 2 * time.Second, TimedOut: true}},
	} {
		guardtest.Bubble(t, name, func(t *testing.T) {
			w := newWitness(t, reboundtest.NewMemoryServer(step{}, c.step), c.opts...)
			w.call(time.Hour, nil)
			assert.Equal(t, c.want, w.call(c.deadline, &guardtest.Trickle{Gap: time.Second, Bytes: c.bytes}))
			time.Sleep(time.Minute) // for the upload to end
		})
	}
}

func TestABodyCanTurnASuccessIntoAFailure(t *testing.T) {
	trailer := func(status string) step {
		return step{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/grpc")
			_, _ = io.WriteString(w, "message")
			_ = http.NewResponseController(w).Flush()
			w.Header().Set(http.TrailerPrefix+"Grpc-Status", status)
		})}
	}
	for version, serve := range map[string]func(...step) *reboundtest.Server{"HTTP1": reboundtest.NewServer, "HTTP2": reboundtest.NewHTTP2Server} {
		for name, c := range map[string]struct {
			step   step
			breaks int
		}{
			"whole":       {step{Body: "all of it"}, 0},
			"cut":         {step{Body: "all of it", CutAfter: 3}, 1},
			"UNAVAILABLE": {trailer("14"), 1},
			"OK":          {trailer("0"), 0},
		} {
			t.Run(version+"/"+name, func(t *testing.T) {
				w := newWitness(t, serve(c.step))
				assert.Equal(t, evidence.Success, w.call(time.Minute, nil).Verdict)
				assert.Equal(t, c.breaks, w.breaks)
			})
		}
	}
}

func TestABreakThatIsNotTheHostsDoingDoesNotCount(t *testing.T) {
	stall := step{Body: "all of it", CutAfter: 3, Stall: true}
	stream := stall
	stream.Header = http.Header{"Content-Type": {"text/event-stream"}}
	for name, c := range map[string]struct {
		step        step
		readTimeout time.Duration
		before      func(resp *http.Response, cancel func())
		breaks      int
	}{
		"a read timeout does":      {stall, time.Minute, func(*http.Response, func()) {}, 1},
		"and a short stream's":     {stream, time.Second, func(*http.Response, func()) {}, 1},
		"a stream that has served": {stream, time.Minute, func(*http.Response, func()) {}, 0},
		"a cancellation":           {stall, time.Minute, func(_ *http.Response, cancel func()) { time.AfterFunc(time.Second, cancel) }, 0},
		"a Close":                  {stall, time.Minute, func(resp *http.Response, _ func()) { time.AfterFunc(time.Second, func() { resp.Body.Close() }) }, 0},
		"a slow reader":            {step{Body: "all of it", CutAfter: 3}, time.Minute, func(*http.Response, func()) { time.Sleep(time.Second) }, 0},
	} {
		guardtest.Bubble(t, name, func(t *testing.T) {
			w := newWitness(t, reboundtest.NewMemoryServer(c.step), rebound.WithReadTimeout(c.readTimeout))
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			resp, err := w.Do(guardtest.Request(ctx, t, "GET", w.url, nil))
			require.NoError(t, err)
			defer resp.Body.Close()
			c.before(resp, cancel)
			_, err = io.ReadAll(resp.Body)
			require.Error(t, err)
			assert.Equal(t, c.breaks, w.breaks)
		})
	}
}

func TestAnUploadThatFailsAfterTheAnswerBeganIsNoBreak(t *testing.T) {
	w := newWitness(t, reboundtest.NewHTTP2Server(step{Early: true, Body: "all of it", CutAfter: 3, Stall: true}))
	gate, open := io.Pipe()
	resp, err := w.Do(guardtest.Request(t.Context(), t, "POST", w.url, io.MultiReader(strings.NewReader("x"), gate, iotest.ErrReader(assert.AnError))))
	require.NoError(t, err)
	defer resp.Body.Close()
	require.NoError(t, open.Close())
	_, err = io.ReadAll(resp.Body)
	require.ErrorIs(t, err, assert.AnError)
	assert.Zero(t, w.breaks)
}
