// Package demo is "rebound demo", which sends the same requests through a plain
// client and through rebound, to faulty servers on loopback.
package demo

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"sync"

	"github.com/spf13/cobra"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/internal/cli/exit"
)

// NewCommand returns "rebound demo".
func NewCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "demo",
		Short: "Compare a plain client and rebound against faulty local servers",
		Long: `Start faulty servers on loopback, send the same requests through a plain
http.Client and through rebound.NewClient(), and print what each got.
It takes a few seconds, and needs no set-up and no network.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return run(cmd.Context(), cmd.OutOrStdout()) },
	}
}

// A scene starts a server of its own, sends it traffic through client, and
// describes what came of that.
type scene struct {
	title string
	play  func(ctx context.Context, client *http.Client) string
}

var clients = [...]struct {
	name string
	new  func() *http.Client
}{
	{"net/http", func() *http.Client { return &http.Client{Transport: rebound.NewPool()} }},
	{"rebound", func() *http.Client { return rebound.NewClient() }},
}

// run plays every scene at once, since most of their time is spent waiting,
// and prints each as soon as those before it are out.
func run(ctx context.Context, stdout io.Writer) error {
	results := make([][len(clients)]chan string, len(scenes))
	var playing sync.WaitGroup
	defer playing.Wait()
	for i, s := range scenes {
		for j, c := range clients {
			results[i][j] = make(chan string, 1)
			playing.Go(func() {
				client := c.new()
				defer client.CloseIdleConnections()
				results[i][j] <- s.play(ctx, client)
			})
		}
	}

	fmt.Fprintln(stdout, "The same requests go to faulty servers on loopback, through a plain\nhttp.Client and through rebound.NewClient() with no options.")
	for i, s := range scenes {
		fmt.Fprintf(stdout, "\n%s\n", s.title)
		for j, c := range clients {
			got := <-results[i][j]
			if ctx.Err() != nil {
				return exit.Errorf(exit.Interrupted, "interrupted")
			}
			fmt.Fprintf(stdout, "  %-9s %s\n", c.name, got)
		}
	}
	return nil
}
