package bench

import (
	"net/http"
	"time"

	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/budget"
	"github.com/failsafe-go/failsafe-go/failsafehttp"
	"github.com/failsafe-go/failsafe-go/timeout"
	"github.com/go-resty/resty/v2"
	"github.com/hashicorp/go-retryablehttp"
	"oras.land/oras-go/v2/registry/remote/retry"

	"github.com/rebound/rebound"
)

// A job is what every client is set up to do: five attempts, on connection errors
// and the usual statuses, returning the last response, and with logging off.
type job struct {
	wait    time.Duration // before each retry; negative for 200 ms, doubling, with jitter
	timeout time.Duration // of each attempt

	// For failsafe-go, where they are a choice: its budget, and a policy inside the retries.
	budget bool
	inner  func() failsafe.Policy[*http.Response]
}

const attempts = 5

var usual = job{wait: -1}

// A client sets up one library on a base. It returns nil for a job it cannot do.
type client struct {
	name string
	on   func(base http.RoundTripper, j job) http.RoundTripper
}

var (
	bare = client{"net/http", func(base http.RoundTripper, _ job) http.RoundTripper { return base }}

	ours = client{"rebound", func(base http.RoundTripper, j job) http.RoundTripper {
		opts := []rebound.Option{rebound.WithAttemptTimeout(j.timeout)}
		if j.wait >= 0 {
			opts = append(opts, rebound.WithBackoff(rebound.Constant(j.wait)))
		}
		return rebound.NewTransport(base, opts...)
	}}

	retryable = client{"retryablehttp", func(base http.RoundTripper, j job) http.RoundTripper {
		c := retryablehttp.NewClient()
		c.HTTPClient = &http.Client{Transport: base, Timeout: j.timeout}
		c.Logger, c.RetryMax, c.ErrorHandler = nil, attempts-1, retryablehttp.PassthroughErrorHandler
		c.RetryWaitMin, c.RetryWaitMax = 200*time.Millisecond, 10*time.Second
		if j.wait >= 0 {
			c.RetryWaitMin, c.RetryWaitMax = j.wait, j.wait
		}
		return &retryablehttp.RoundTripper{Client: c}
	}}

	failsafeGo = client{"failsafe-go", func(base http.RoundTripper, j job) http.RoundTripper {
		builder := failsafehttp.NewRetryPolicyBuilder().WithMaxAttempts(attempts).ReturnLastFailure()
		if j.wait < 0 {
			builder = builder.WithBackoff(200*time.Millisecond, 10*time.Second).WithJitterFactor(0.5)
		} else {
			builder = builder.WithDelay(j.wait)
		}
		if j.budget {
			builder = builder.WithBudget(budget.New())
		}
		policies := []failsafe.Policy[*http.Response]{builder.Build()}
		if j.inner != nil {
			policies = append(policies, j.inner())
		}
		if j.timeout > 0 {
			policies = append(policies, timeout.New[*http.Response](j.timeout))
		}
		return failsafehttp.NewRoundTripper(base, policies...)
	}}

	oras = client{"oras-go", func(base http.RoundTripper, j job) http.RoundTripper {
		if j.timeout > 0 {
			return nil
		}
		policy := &retry.GenericPolicy{
			Retryable: retry.DefaultPredicate, Backoff: retry.DefaultBackoff, MaxRetry: attempts - 1,
			MinWait: 200 * time.Millisecond, MaxWait: 10 * time.Second,
		}
		if j.wait >= 0 {
			policy.MinWait, policy.MaxWait = j.wait, j.wait
		}
		return &retry.Transport{Base: base, Policy: func() retry.Policy { return policy }}
	}}

	// resty is not a RoundTripper, so its figures include building a request.
	restyV2 = client{"resty", func(base http.RoundTripper, j job) http.RoundTripper {
		c := resty.New().SetTransport(base).SetTimeout(j.timeout).SetCookieJar(nil).SetDoNotParseResponse(true).
			SetRetryCount(attempts - 1).SetRetryResetReaders(true).SetLogger(silent{}).
			AddRetryCondition(func(r *resty.Response, err error) bool { return err != nil || r.StatusCode() >= 500 })
		if j.wait >= 0 {
			c.SetRetryWaitTime(j.wait).SetRetryMaxWaitTime(j.wait)
		}
		return roundTripFunc(func(req *http.Request) (*http.Response, error) {
			r := c.R().SetContext(req.Context())
			if req.Body != nil {
				r.SetBody(req.Body)
			}
			resp, err := r.Execute(req.Method, req.URL.String())
			return resp.RawResponse, err
		})
	}}

	everyone = []client{bare, ours, retryable, failsafeGo, oras, restyV2}
)

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

type silent struct{}

func (silent) Errorf(string, ...any) {}
func (silent) Warnf(string, ...any)  {}
func (silent) Debugf(string, ...any) {}
