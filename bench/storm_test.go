package bench

import (
	"cmp"
	"flag"
	"fmt"
	"image/color"
	"net/http"
	"path/filepath"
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

// moreStorms have no target. In the last two, another client does better than rebound.
func moreStorms() []storm.Case {
	const s = time.Second
	return []storm.Case{
		{Storm: storm.Storm{Name: "batch, 3 slots of 2 s", Jobs: 600, Workers: 36,
			NewHost: storm.Slots(3, storm.Status(503, storm.Latency), storm.Varied(storm.Healthy(2*s)))}},
		{Storm: storm.Storm{Name: "steady traffic far above 4 quick slots", PerSecond: 4000, For: 3 * s, CancelAfter: 3 * s,
			NewHost: storm.Slots(4, storm.Status(429, storm.Latency), storm.Varied(storm.Healthy(3*time.Millisecond)))}},
		{Storm: storm.Storm{Name: "FIFO stalls, 30 clients that seldom call", Clients: 30, PerSecond: 9, For: 120 * s,
			NewHost: storm.FIFO{PerSecond: 11, Timeout: s, From: 15 * s, Until: 17 * s}.New}},
	}
}

func TestStorms(t *testing.T) {
	testenv.Long(t)
	out := newTable(t, "Storms, in virtual time: calls that succeed, attempts per call, and a batch's time.", append([]string{"storm"}, names(stormClients)...)...)
	played := map[string][]storm.Result{}
	for _, s := range append(storm.Table(), moreStorms()...) {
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
		played[s.Name] = results
	}
	drawChart(t, cmp.Or(*chartPath, filepath.Join(t.TempDir(), "chart.png")), played)
}

// drawChart shows the calls that succeed in some storms, with the better of failsafe-go's
// two set-ups in each.
func drawChart(t *testing.T, path string, played map[string][]storm.Result) {
	storms := []struct{ name, label string }{
		{"batch, quota of 100 a second", "A batch meets\na rate limit"},
		{"batch, quota of 2 a second", "A batch meets\na slow rate limit"},
		{"batch, 3 slots of 2 s", "A batch meets\nthree slow slots"},
		{"1,000 calls into a restart, 1 s answers", "1,000 calls\nmeet a restart"},
		{"FIFO stalls, fleet of 100", "100 clients\nmeet a stall"},
		{"FIFO slows, fleet of 30", "30 clients meet\nan overload"},
		{"FIFO stalls, 30 clients that seldom call", "30 rare callers\nmeet a stall"},
	}
	series := []struct {
		name    string
		color   color.RGBA
		success func([]storm.Result) float64
	}{
		{"No retries", color.RGBA{190, 190, 190, 255}, func(r []storm.Result) float64 { return r[0].Success }},
		{"go-retryablehttp", color.RGBA{230, 159, 0, 255}, func(r []storm.Result) float64 { return r[1].Success }},
		{"failsafe-go, best set-up", color.RGBA{86, 180, 233, 255}, func(r []storm.Result) float64 { return max(r[2].Success, r[3].Success) }},
		{"rebound, defaults", color.RGBA{20, 40, 80, 255}, func(r []storm.Result) float64 { return r[4].Success }},
	}

	const barWidth = 19
	p := plot.New()
	p.Title.Text, p.Legend.Top = "Calls that succeed, in percent (simulated hosts, five attempts)", true
	for i, s := range series {
		var values plotter.Values
		var marks plotter.XYLabels
		for x, charted := range storms {
			percent := 100 * s.success(played[charted.name])
			values = append(values, percent)
			marks.XYs, marks.Labels = append(marks.XYs, plotter.XY{X: float64(x), Y: percent}), append(marks.Labels, fmt.Sprintf("%.0f", percent))
		}
		bars, err := plotter.NewBarChart(values, barWidth)
		require.NoError(t, err)
		bars.Color, bars.LineStyle.Width, bars.Offset = s.color, 0, barWidth*(vg.Length(i)-1.5)
		numbers, err := plotter.NewLabels(marks)
		require.NoError(t, err)
		numbers.Offset = vg.Point{X: bars.Offset, Y: 2}
		for j := range numbers.TextStyle {
			numbers.TextStyle[j].XAlign = draw.XCenter
		}
		p.Add(bars, numbers)
		p.Legend.Add(s.name, bars)
	}
	var labels []string
	for _, s := range storms {
		labels = append(labels, s.label)
	}
	p.NominalX(labels...)
	p.HideY()
	p.X.Max += 0.1
	p.Y.Max = 132 // room for the legend
	require.NoError(t, p.Save(10*vg.Inch, 4*vg.Inch, path))
}
