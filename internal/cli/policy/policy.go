// Package policy turns the flags that tune retries into options of the library, for
// fetch and the queue.
package policy

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/pflag"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/config"
	"github.com/rebound/rebound/internal/cli"
	"github.com/rebound/rebound/internal/cli/exit"
	"github.com/rebound/rebound/internal/defaults"
	"github.com/rebound/rebound/internal/spelling"
)

const defaultConnectTimeout = 30 * time.Second

// Flags turns each flag that is given into one option of the library, so
// that one which is not given changes nothing.
type Flags struct {
	File      string           // of --config
	Overrides []rebound.Option // for rebound.Override, the one level above the file's routes

	// NeedsSecrets is for a command that runs unattended, and had better not start without the
	// file's secrets and certificates. Others read one only when a request needs it.
	NeedsSecrets bool

	loaded *config.File
}

// TransportOptions returns the levels beneath the flags. Each call reads the file
// again, and keeps the state of the guards and budgets that have not changed.
func (p *Flags) TransportOptions() ([]rebound.Option, error) {
	options := []rebound.Option{rebound.WithConnectTimeout(defaultConnectTimeout)}
	if p.File == "" {
		return options, nil
	}
	load := config.LoadWithoutSecrets
	switch {
	case p.loaded != nil:
		load = p.loaded.Reload
	case p.NeedsSecrets:
		load = config.Load
	}
	file, err := load(p.File)
	if err != nil {
		return nil, exit.Wrap(exit.Usage, err)
	}
	p.loaded = file
	return append(options, file.Options()...), nil
}

// Register adds all the flags to a command.
func (p *Flags) Register(flags *pflag.FlagSet) {
	value := func(name, usage string, parse optionParser) { flags.Func(name, usage, p.add(parse)) }
	toggle := func(name, usage string, option func(on bool) rebound.Option) {
		flags.BoolFunc(name, usage, p.add(parsedBy(strconv.ParseBool, option)))
	}

	flags.Func("config", "take settings from this YAML `file`; flags win over it", cli.SetPath(&p.File))
	value("retry", withDefault("retry up to `n` times after the first attempt", defaults.MaxAttempts-1), retryOption)
	value("retry-max-time", "start no retry later than this `time`", parsedBy(cli.ParseSeconds, rebound.WithMaxElapsed))
	value("retry-delay", "wait this same `time` before each retry", parsedBy(cli.ParseSeconds, delayOption))
	value("backoff", withDefault("waits that double, with jitter: `first[,longest]`",
		defaults.FirstWait.Seconds(), defaults.LongestWait.Seconds()), backoffOption)
	value("retry-status", withDefault("the `statuses` to retry, as in '429,5xx', or none", defaults.Statuses()...), statusOption)
	value("max-retry-after", withDefault("give up if the server asks to wait longer than this `time`", defaults.MaxRetryAfter.Seconds()),
		parsedBy(cli.ParseSeconds, rebound.WithMaxRetryAfter))

	toggle("idempotency-key", "give a POST or PATCH a random Idempotency-Key, and repeat it", rebound.WithIdempotencyKeys)
	value("allow-method", "repeat these `methods` too, though the server may apply one twice", methodsOption)
	toggle("allow-unsent", "repeat any request that provably reached no server", allowing(rebound.NeverSent))
	toggle("allow-not-applied", "the same, and one that the server says it did not act on, as with 429", allowing(rebound.NotApplied))

	value("connect-timeout", withDefault("the most `time` for each attempt to connect", defaultConnectTimeout.Seconds()),
		parsedBy(cli.ParseSeconds, rebound.WithConnectTimeout))
	value("attempt-timeout", "the most `time` for each attempt to get its headers", parsedBy(cli.ParseSeconds, rebound.WithAttemptTimeout))
	value("read-timeout", "the most `time` that a download may be silent", parsedBy(cli.ParseSeconds, rebound.WithReadTimeout))
	toggle("no-resume", "do not resume a broken download", func(off bool) rebound.Option { return rebound.WithResume(!off) })
	value("buffer-response", "hold back a response up to this `size`, and retry if it is cut", parsedBy(config.ParseSize, rebound.WithBufferedResponse))
	value("body-buffer", withDefault("record a piped upload up to this `size`, to send it again", humanize.IBytes(defaults.BodyTotal)),
		parsedBy(config.ParseSize, func(total int64) rebound.Option {
			return rebound.WithBodyBuffer(min(total, defaults.BodyMemory), total)
		}))

	flags.Bool("retry-connrefused", false, "accepted as in curl, but always on")
}

// RegisterForEnqueue adds only the flags that decide whether a request may be stored.
func (p *Flags) RegisterForEnqueue(flags *pflag.FlagSet) {
	flags.BoolFunc("idempotency-key", "give a POST or PATCH a random Idempotency-Key",
		p.add(parsedBy(strconv.ParseBool, rebound.WithIdempotencyKeys)))
	flags.Func("allow-method", "accept these `methods` with no key, though the server may apply one twice", p.add(methodsOption))
	flags.Func("config", "take keys and allowed methods from this YAML `file`", cli.SetPath(&p.File))
}

// withDefault adds to the help of a flag whose default pflag does not know.
func withDefault[T any](usage string, values ...T) string {
	texts := make([]string, len(values))
	for i, value := range values {
		texts[i] = fmt.Sprint(value)
	}
	return usage + " (default " + strings.Join(texts, ",") + ")"
}

type optionParser func(text string) (rebound.Option, error)

func (p *Flags) add(parse optionParser) func(string) error {
	return func(text string) error {
		option, err := parse(strings.TrimSpace(text))
		if err != nil {
			return err
		}
		p.Overrides = append(p.Overrides, option)
		return nil
	}
}

func parsedBy[T any](parse func(string) (T, error), option func(T) rebound.Option) optionParser {
	return func(text string) (rebound.Option, error) {
		value, err := parse(text)
		return option(value), err
	}
}

func retryOption(text string) (rebound.Option, error) {
	retries, err := strconv.ParseUint(text, 10, 30)
	if err != nil {
		return rebound.Option{}, errors.New("want a whole number from 0 to a billion")
	}
	return rebound.WithMaxAttempts(int(retries) + 1), nil
}

func delayOption(d time.Duration) rebound.Option {
	if d == 0 {
		return rebound.Option{} // as in curl, the usual back-off
	}
	return rebound.WithBackoff(rebound.Constant(d))
}

func backoffOption(text string) (rebound.Option, error) {
	backoff, err := cli.ParseBackoff(text, defaults.LongestWait, defaults.WaitJitter)
	return rebound.WithBackoff(backoff), err
}

func statusOption(text string) (rebound.Option, error) {
	if strings.EqualFold(text, "none") {
		return rebound.WithStatusCodes(), nil
	}
	codes, err := rebound.ParseStatusCodes(text)
	if err == nil && len(codes) == 0 {
		err = errors.New("want statuses such as 429,5xx, or the word none")
	}
	return rebound.WithStatusCodes(codes...), err
}

func methodsOption(text string) (rebound.Option, error) {
	methods, ok := spelling.Methods(text)
	if !ok {
		return rebound.Option{}, errors.New("want each method by its name, as in POST,PATCH")
	}
	return rebound.AllowMethods(methods...), nil
}

// allowing returns the option of a flag that adds a rule, or withdraws them all.
func allowing(rule func(rebound.Attempt) bool) func(on bool) rebound.Option {
	return func(on bool) rebound.Option {
		if on {
			return rebound.AllowWhen(rule)
		}
		return rebound.AllowWhen(nil)
	}
}
