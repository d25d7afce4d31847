package sdk

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
	"syscall"
	"testing"
	"testing/synctest"

	"connectrpc.com/connect"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/google/go-github/v93/github"
	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/internal/testenv"
	"github.com/rebound/rebound/reboundtest"
)

// A setup says who retries.
type setup int

const (
	sdkAlone setup = iota
	stacked        // rebound, beneath an SDK whose retries are still on
	stackedWithoutFlowControl
	recipe
)

// memoryServer gets a loopback address, so that no name is looked up even if an SDK
// passes its transport by.
func memoryServer(script ...step) *reboundtest.Server {
	srv := reboundtest.NewMemoryServer(script...)
	srv.URL = "http://127.0.0.1:1"
	return srv
}

// clientFor returns the HTTP client of a setup, for a server that needs its own base.
func (s setup) clientFor(srv *reboundtest.Server) *http.Client {
	client := &http.Client{Transport: srv.Transport()}
	switch s {
	case sdkAlone:
		return client
	case stackedWithoutFlowControl:
		return rebound.Wrap(client, rebound.AllowWhen(rebound.NotApplied), rebound.WithBudget(nil))
	}
	return rebound.Wrap(client, rebound.AllowWhen(rebound.NotApplied))
}

func (s setup) openAI(srv *reboundtest.Server, opts ...option.RequestOption) *openai.Client {
	if s == recipe {
		opts = append(opts, option.WithMaxRetries(0))
	}
	return new(openai.NewClient(append(opts, option.WithHTTPClient(s.clientFor(srv)), option.WithBaseURL(srv.URL), option.WithAPIKey("fake"))...))
}

func callOpenAI(ctx context.Context, s setup, srv *reboundtest.Server) error {
	_, err := s.openAI(srv).Chat.Completions.New(ctx, ask("hi"))
	return err
}

func callS3(ctx context.Context, s setup, srv *reboundtest.Server) error {
	cfg := awsConfig(srv.URL)
	var client *s3.Client
	if s == recipe {
		cfg.HTTPClient = awshttp.NewBuildableClient().WithTransportOptions(func(t *http.Transport) { t.DialContext = srv.Transport().DialContext })
		client = newS3(cfg)
	} else {
		cfg.HTTPClient = s.clientFor(srv)
		client = s3.NewFromConfig(cfg)
	}
	_, err := client.GetObject(ctx, anObject)
	return err
}

func callKubernetes(ctx context.Context, s setup, srv *reboundtest.Server) error {
	var client *dynamic.DynamicClient
	if s == recipe {
		client = newKubernetes(kubeConfig(srv))
	} else {
		client = must(dynamic.NewForConfigAndClient(&rest.Config{Host: srv.URL}, s.clientFor(srv)))
	}
	_, err := client.Resource(pods).Get(ctx, "web", metav1.GetOptions{})
	return err
}

func callGitHub(ctx context.Context, s setup, srv *reboundtest.Server) error {
	client := must(github.NewClient(github.WithHTTPClient(s.clientFor(srv)), github.WithURLs(new(srv.URL+"/"), new(srv.URL+"/"))))
	_, _, err := client.Repositories.Get(ctx, "o", "r")
	return err
}

func callConnect(ctx context.Context, s setup, srv *reboundtest.Server) error {
	_, err := connect.NewClient[text, text](s.clientFor(srv), srv.URL+procedure).CallUnary(ctx, connect.NewRequest(&text{}))
	return err
}

// resetConn reports the server's hang-up as a socket reports a reset.
type resetConn struct{ net.Conn }

func (c resetConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if errors.Is(err, io.EOF) {
		err = &net.OpError{Op: "read", Net: "tcp", Err: syscall.ECONNRESET}
	}
	return n, err
}

type call func(context.Context, setup, *reboundtest.Server) error

// requestsSent makes one call in virtual time, so that every wait can be the default one.
func requestsSent(t *testing.T, call call, s setup, failure step) (n int) {
	synctest.Test(t, func(t *testing.T) {
		srv := closing(t, memoryServer(failure))
		dial := srv.Transport().DialContext
		srv.Transport().DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := dial(ctx, network, addr)
			return resetConn{conn}, err
		}
		assert.Error(t, call(t.Context(), s, srv))
		n = len(srv.Requests())
	})
	return n
}

// Where two layers retry, jitter decides the count.
func TestRequestsForOneFailingCall(t *testing.T) {
	const attempts, varies = 5, 0
	for _, c := range []struct {
		name          string
		call          call
		failure       step
		alone, recipe int
	}{
		{"openai-go, 529", callOpenAI, reply(529, "{}"), 3, attempts},
		{"S3, 503", callS3, s3Error(503, "SlowDown"), 3, attempts},
		{"S3, reset", callS3, reset, 3, attempts},
		{"go-github, 502", callGitHub, reply(502, "{}"), 1, attempts},
		{"client-go, 429 with Retry-After", callKubernetes, reply(429, "{}", "Retry-After", "1"), 11, attempts},
		{"client-go, reset", callKubernetes, reset, 11, varies},
		{"connect-go, 429", callConnect, failWith(connect.CodeResourceExhausted), 1, attempts},
	} {
		t.Run(c.name, func(t *testing.T) {
			span := func(s setup) [2]int {
				counts := make([]int, testenv.Scale(1, 200))
				for i := range counts {
					counts[i] = requestsSent(t, c.call, s, c.failure)
				}
				return [2]int{slices.Min(counts), slices.Max(counts)}
			}
			alone, both, ours, product := span(sdkAlone), span(stacked), span(recipe), span(stackedWithoutFlowControl)
			t.Logf("%s, least and most: alone %v, stacked %v, and without flow control %v, the recipe %v", c.name, alone, both, product, ours)

			assert.Equal(t, [2]int{c.alone, c.alone}, alone)
			assert.Equal(t, [2]int{c.alone * attempts, c.alone * attempts}, product)
			assert.Equal(t, c.alone > 1, both[1] < product[0], "flow control damps a stack")
			if c.recipe != varies {
				assert.Equal(t, [2]int{c.recipe, c.recipe}, ours)
			}
		})
	}
}
