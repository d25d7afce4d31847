// Rebound brings the retries of package rebound to the command line.
// Run "rebound help" for its subcommands, or "rebound demo" to see it work.
package main

import (
	"github.com/rebound/rebound/internal/cli"
	"github.com/rebound/rebound/internal/cli/demo"
	"github.com/rebound/rebound/internal/cli/explain"
	"github.com/rebound/rebound/internal/cli/fetch"
	"github.com/rebound/rebound/internal/cli/proxy"
	"github.com/rebound/rebound/internal/cli/queue"
)

func main() {
	cli.Main(demo.NewCommand(), explain.NewCommand(), fetch.NewCommand(), proxy.NewCommand(), queue.NewCommand())
}
