package testenv

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const (
	brokerVariable = "REBOUND_TEST_AMQP"
	brokerAdvice   = "a RabbitMQ broker: export " + brokerVariable + "=$(.ci/rabbitmq start DIR)"
)

// AnnounceSkippedBroker says that the tests on RabbitMQ will be skipped, if they
// will. It goes to the terminal, since go test hides the output of a package that passes.
func AnnounceSkippedBroker() {
	if os.Getenv(brokerVariable) != "" {
		return
	}
	var out io.Writer = os.Stderr
	if terminal, err := os.OpenFile("/dev/tty", os.O_WRONLY, 0); err == nil {
		defer terminal.Close() //nolint:errcheck // It is not buffered.
		out = terminal
	}
	fmt.Fprintln(out, "skipping the tests on RabbitMQ, which need", brokerAdvice)
}

// SharedBroker returns the URL of the broker that all tests share.
func SharedBroker(tb testing.TB) string {
	tb.Helper()
	brokerURL := os.Getenv(brokerVariable)
	if brokerURL == "" {
		Missing(tb, brokerAdvice)
	}
	return brokerURL
}

// A Broker belongs to one test, which may kill or block it.
type Broker struct {
	URL string

	tb  testing.TB
	dir string
}

// StartBroker starts a broker, which ends with its test. It takes some seconds, and so
// is done only where a shared broker shows that these tests are wanted.
func StartBroker(tb testing.TB) *Broker {
	tb.Helper()
	SharedBroker(tb)
	b := &Broker{tb: tb, dir: tb.TempDir()}
	tb.Cleanup(b.Kill)
	b.Restart()
	return b
}

// Kill ends the broker without warning.
func (b *Broker) Kill() { b.run("stop") }

// Restart kills the broker if it runs, and starts it on the same files and port.
func (b *Broker) Restart() { b.URL = b.run("start") }

// Control runs rabbitmqctl, and returns its output.
func (b *Broker) Control(args ...string) string { return b.run("ctl", args...) }

func (b *Broker) run(action string, args ...string) string {
	_, source, _, _ := runtime.Caller(0)
	cmd := exec.Command(filepath.Join(source, "../../../.ci/rabbitmq"), append([]string{action, b.dir}, args...)...)
	var complaint strings.Builder
	cmd.Stderr = &complaint
	out, err := cmd.Output()
	require.NoError(b.tb, err, complaint.String())
	return strings.TrimSpace(string(out))
}
