package sdk

import (
	"context"
	"io"
	"log"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/reboundtest"
)

// TestMain keeps the SDKs from finding real credentials, endpoints or settings.
func TestMain(m *testing.M) {
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		switch prefix, _, _ := strings.Cut(strings.ToUpper(name), "_"); prefix {
		case "AWS", "OPENAI", "GITHUB", "KUBE", "KUBERNETES", "KUBECONFIG", "HTTP", "HTTPS":
			check(os.Unsetenv(name))
		}
	}
	check(os.Setenv("AWS_EC2_METADATA_DISABLED", "true"))
	m.Run()
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

type step = reboundtest.Step

var reset = step{Reset: true}

// quickly leaves a recipe as it is, but for its waits.
func quickly(t *testing.T) context.Context {
	return rebound.Override(t.Context(), rebound.WithBackoff(rebound.Constant(time.Millisecond)))
}

func serve(t *testing.T, script ...step) *reboundtest.Server {
	return closing(t, reboundtest.NewServer(script...))
}

func closing(t *testing.T, srv *reboundtest.Server) *reboundtest.Server {
	t.Cleanup(srv.Close)
	return srv
}

// reply is a JSON response, with further headers as names and values.
func reply(status int, body string, header ...string) step {
	s := step{Status: status, Body: body, Header: http.Header{"Content-Type": {"application/json"}}}
	for i := 0; i < len(header); i += 2 {
		s.Header.Set(header[i], header[i+1])
	}
	return s
}

func cut(s step, after int64) step {
	s.CutAfter = after
	return s
}

// feed is a stream that sends each piece as the test hands it over, and breaks when
// the channel is closed. A client that held pieces back would hang the test.
func feed(contentType string, pieces <-chan string) step {
	return step{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", contentType)
		for {
			_ = http.NewResponseController(w).Flush()
			select {
			case piece, open := <-pieces:
				if !open {
					panic(http.ErrAbortHandler)
				}
				_, _ = io.WriteString(w, piece)
			case <-r.Context().Done():
				return
			}
		}
	})}
}

// fileWith returns an open file that holds content.
func fileWith(t *testing.T, content []byte) *os.File {
	name := t.TempDir() + "/file"
	check(os.WriteFile(name, content, 0o600))
	file := must(os.Open(name))
	t.Cleanup(func() { _ = file.Close() })
	return file
}
