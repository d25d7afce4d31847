package sdk

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"connectrpc.com/connect"
	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/google/go-github/v93/github"
	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"google.golang.org/protobuf/types/known/wrapperspb"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/reboundtest"
)

// newOpenAI also repeats a request when the server says "X-Should-Retry: true". A stream
// that breaks is not started over.
func newOpenAI(url string) *openai.Client {
	client := openai.NewClient(
		option.WithMaxRetries(0),
		option.WithHTTPClient(rebound.NewClient(
			rebound.AllowWhen(rebound.NotApplied),
			rebound.WithAttemptTimeout(10*time.Minute), // as the SDK's own client has
		)),
		option.WithBaseURL(url), option.WithAPIKey("fake"),
	)
	return &client
}

func Example_openAI() {
	srv := reboundtest.NewServer(reply(529, "{}"), aCompletion)
	defer srv.Close()

	completion := must(newOpenAI(srv.URL).Chat.Completions.New(context.Background(), ask("hi")))

	fmt.Println(completion.Choices[0].Message.Content, "after", len(srv.Requests()), "requests")
	// Output: hello after 2 requests
}

// newS3 wraps the SDK's own client, which keeps AWS_CA_BUNDLE and its rules for redirects.
// A retry carries the first attempt's signature, and a download that breaks is resumed.
//
// The SDK hides a file behind its own reader, so rebound records each upload, on disk past
// 1 MiB. WithBodyBuffer(1<<20, 1<<20) leaves longer ones to the SDK, which rewinds them.
//
// With aws.NopRetryer{} in place of this retryer, nobody would retry an error inside a 200,
// a 400 RequestTimeout, a wrong clock, a POST such as CompleteMultipartUpload, or an upload
// that is too long to record.
func newS3(cfg aws.Config) *s3.Client {
	client := s3.NewFromConfig(cfg, func(o *s3.Options) {
		own := o.HTTPClient.(*awshttp.BuildableClient).Freeze().(*http.Client)
		o.HTTPClient = rebound.Wrap(own)
		o.Retryer = retry.NewStandard(func(r *retry.StandardOptions) {
			r.Retryables = append([]retry.IsErrorRetryable{retry.IsErrorRetryableFunc(leftByRebound)}, r.Retryables...)
		})
	})
	return client
}

// leftByRebound lets the SDK judge only the failures that rebound could not retry.
func leftByRebound(err error) aws.Ternary {
	record := rebound.RecordOf(nil, err)
	if failed, ok := errors.AsType[*awshttp.ResponseError](err); ok && failed.HTTPStatusCode() != 0 {
		record = rebound.RecordOf(failed.Response.Response, nil)
	}
	switch record.Reason {
	case "", rebound.ReasonAnswered, rebound.ReasonUnsafe, rebound.ReasonBody:
		return aws.UnknownTernary
	}
	return aws.FalseTernary
}

func Example_s3() {
	srv := reboundtest.NewServer(s3Error(503, "SlowDown"), step{Body: "data"})
	defer srv.Close()

	object := must(newS3(awsConfig(srv.URL)).GetObject(context.Background(), anObject))
	defer object.Body.Close()

	fmt.Println(*object.ContentLength, "bytes after", len(srv.Requests()), "requests")
	// Output: 4 bytes after 2 requests
}

func newGitHub(url string) *github.Client {
	client, err := github.NewClient(
		github.WithHTTPClient(rebound.NewClient(rebound.AllowWhen(rebound.NotApplied))),
		github.WithURLs(&url, &url), github.WithAuthToken("fake"),
	)
	return must(client, err)
}

func Example_gitHub() {
	srv := reboundtest.NewServer(reply(502, "{}"), reply(200, `{"name":"rebound"}`))
	defer srv.Close()

	repo, resp, err := newGitHub(srv.URL+"/").Repositories.Get(context.Background(), "o", "r")

	fmt.Println(repo.GetName(), rebound.RecordOf(resp.Response, err))
	// Output: rebound 2 attempts (502, 200), answered
}

// newKubernetes cannot keep client-go from repeating a GET after a reset; only MaxRetries(0)
// on a rest.Request does. A watch is retried until it starts. One that breaks ends, and an
// informer watches again as usual. If it breaks before it is seen to be a live stream it
// is asked for once more, and no event is delivered twice.
//
// An update whose answer was lost does not come back as a conflict with itself, so
// RetryOnConflict does not apply it twice. When config.Timeout expires, client-go may log
// "unable to cancel request", but the request does end.
func newKubernetes(config *rest.Config) *dynamic.DynamicClient {
	config.Wrap(func(base http.RoundTripper) http.RoundTripper {
		return rebound.NewTransport(base, rebound.AllowWhen(rebound.NotApplied),
			rebound.WithFallback(func(_ *http.Request, r rebound.Record) (*http.Response, error) {
				if r.Final.Response != nil {
					r.Final.Response.Header.Del("Retry-After") // or client-go starts over, ten times
				}
				return r.Final.Response, nil
			}))
	})
	return must(dynamic.NewForConfig(config))
}

func Example_kubernetes() {
	srv := reboundtest.NewServer(reply(503, "{}"), reply(200, pod("1")))
	defer srv.Close()

	got := must(newKubernetes(kubeConfig(srv)).Resource(pods).Get(context.Background(), "web", metav1.GetOptions{}))

	fmt.Println(got.GetName(), "after", len(srv.Requests()), "requests")
	// Output: web after 2 requests
}

// newConnect cannot see the errors that streams and the gRPC protocols put inside a 200, so
// there it retries only failures of HTTP itself. A retry repeats the first attempt's
// Connect-Timeout-Ms.
func newConnect(h2 *http.Client, url string, opts ...connect.ClientOption) *connect.Client[text, text] {
	httpClient := rebound.Wrap(h2, rebound.AllowWhen(rebound.NotApplied))
	repeatIdempotent := connect.WithInterceptors(connect.UnaryInterceptorFunc(func(next connect.UnaryFunc) connect.UnaryFunc {
		return func(ctx context.Context, req connect.AnyRequest) (connect.AnyResponse, error) {
			if req.Spec().IdempotencyLevel != connect.IdempotencyUnknown {
				ctx = rebound.Override(ctx, rebound.AllowMethods("POST"))
			}
			return next(ctx, req)
		}
	}))
	return connect.NewClient[text, text](httpClient, url+procedure, append(opts, repeatIdempotent)...)
}

func Example_connect() {
	srv := reboundtest.NewHTTP2Server(reset, step{Handler: echo})
	defer srv.Close()
	client := newConnect(&http.Client{Transport: srv.Transport()}, srv.URL, idempotent)

	resp := must(client.CallUnary(context.Background(), connect.NewRequest(wrapperspb.String("hello"))))

	fmt.Println(resp.Msg.GetValue(), "after", len(srv.Requests()), "requests")
	// Output: hello after 2 requests
}
