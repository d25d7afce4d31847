package bench

import (
	"flag"
	"fmt"
	"image/color"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/adaptivelimiter"
	"github.com/failsafe-go/failsafe-go/adaptivethrottler"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgimg"

	"github.com/rebound/rebound/internal/storm"
	"github.com/rebound/rebound/internal/testenv"
)

var chartPath = flag.String("chart", "", "write the chart of the storms to this PNG file")

// failsafeWith is failsafe-go with retries, its budget, and one more policy inside them.
func failsafeWith(name string, inner func() failsafe.Policy[*http.Response]) client {
	return client{name, func(base http.RoundTripper, j job) http.RoundTripper {
		j.budget, j.inner = true, inner
		return failsafeGo.on(base, j)
	}}
}

var stormClients = []client{
	bare, retryable,
	failsafeWith("failsafe-go, limiter", func() failsafe.Policy[*http.Response] {
		// By default it refuses what is over its limit, and a batch is lost in moments.
		return adaptivelimiter.NewBuilder[*http.Response]().WithQueueing(10, 20).WithMaxWaitTime(time.Minute).Build()
	}),
	failsafeWith("failsafe-go, throttler", func() failsafe.Policy[*http.Response] {
		return adaptivethrottler.NewBuilder[*http.Response]().HandleIf(func(resp *http.Response, err error) bool {
			return err != nil || resp.StatusCode >= http.StatusTooManyRequests
		}).Build()
	}),
	ours,
}

func TestStorms(t *testing.T) {
	testenv.Long(t)
	charted := []string{"503 for 1 s of 5, fleet of 100", "FIFO stalls, fleet of 100", "FIFO slows for 30 s of 60", "batch, quota of 100 a second"}
	out := newTable(t, "Storms, in virtual time: calls that succeed, attempts per call, and a batch's time.", append([]string{"storm"}, names(stormClients)...)...)
	var charts [][]*plot.Plot
	for _, s := range storm.Table() {
		results, row := make([]storm.Result, len(stormClients)), []string{s.Name}
		for i, c := range stormClients {
			synctest.Test(t, func(*testing.T) {
				results[i] = s.Run(func(base http.RoundTripper) http.RoundTripper { return c.on(base, usual) })
				time.Sleep(time.Hour) // for goroutines that a peer leaves behind
			})
			cell := fmt.Sprintf("%.4g%%, %.2f", 100*results[i].Success, results[i].Load)
			if s.Workers > 0 {
				cell += fmt.Sprintf(", %.0f s", results[i].Took.Seconds())
			}
			row = append(row, cell)
		}
		out.row(row...)
		assert.InDelta(t, 1, results[0].Load, 0, "without retries each call is one attempt")
		if slices.Contains(charted, s.Name) {
			charts = append(charts, []*plot.Plot{loadChart(t, s.Name, stormClients, results)})
		}
	}

	path := *chartPath
	if path == "" {
		path = filepath.Join(t.TempDir(), "chart.png")
	}
	image := vgimg.New(10*vg.Inch, 12*vg.Inch)
	for i, canvases := range plot.Align(charts, draw.Tiles{Rows: len(charts), Cols: 1, PadY: vg.Centimeter / 2, PadRight: vg.Centimeter / 2}, draw.New(image)) {
		charts[i][0].Draw(canvases[0])
	}
	file, err := os.Create(path)
	require.NoError(t, err)
	_, err = vgimg.PngCanvas{Canvas: image}.WriteTo(file)
	require.NoError(t, err)
	require.NoError(t, file.Close())
}

func loadChart(t *testing.T, title string, clients []client, results []storm.Result) *plot.Plot {
	colors := []color.RGBA{{160, 160, 160, 255}, {230, 159, 0, 255}, {86, 180, 233, 255}, {0, 158, 115, 255}, {0, 0, 0, 255}}
	p := plot.New()
	p.Title.Text, p.X.Label.Text, p.Y.Label.Text = title, "seconds", "attempts per second"
	p.Legend.Top = true
	slots := 1 + int(results[len(results)-1].Took/(10*time.Second)) // in each point
	width := (time.Duration(slots) * storm.Slot).Seconds()
	for i, r := range results {
		var points plotter.XYs
		for counts := range slices.Chunk(append(r.Timeline, make([]int, slots)...), slots) {
			var sum int
			for _, n := range counts {
				sum += n
			}
			points = append(points, plotter.XY{X: float64(len(points)) * width, Y: float64(sum) / width})
		}
		line, err := plotter.NewLine(points)
		require.NoError(t, err)
		line.Color = colors[i]
		if clients[i].name == ours.name {
			line.Width = 2
		}
		p.Add(line)
		p.Legend.Add(fmt.Sprintf("%s: %.1f%% succeed", clients[i].name, 100*r.Success), line)
	}
	p.X.Max *= 1.35 // room for the legend
	return p
}
