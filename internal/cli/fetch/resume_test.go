package fetch

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound/internal/cli/clitest"
	"github.com/rebound/rebound/internal/cli/exit"
	"github.com/rebound/rebound/reboundtest"
)

const (
	wholeSize, cutSize = 100_000, 60_000
	theRest            = "bytes=55904-" // cutSize less the overlap
)

var contentA, contentB = randomText(1), randomText(2)

func randomText(seed byte) string {
	text := make([]byte, wholeSize)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(text)
	return string(text)
}

func digest(content string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(content))) }

// serving returns a step that knows ranges. header is names and values in turn.
func serving(content string, header ...string) reboundtest.Step {
	return reboundtest.Step{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for pair := range slices.Chunk(header, 2) {
			w.Header().Set(pair[0], pair[1])
		}
		modified, _ := http.ParseTime(w.Header().Get("Last-Modified"))
		http.ServeContent(w, r, "", modified, strings.NewReader(content))
	})}
}

func tagged(content, etag string) reboundtest.Step { return serving(content, "ETag", etag) }

func cutShort(step reboundtest.Step) reboundtest.Step {
	step.CutAfter = cutSize
	return step
}

func stalling(step reboundtest.Step) reboundtest.Step {
	step.CutAfter, step.Stall = cutSize, true
	return step
}

func partsIn(dir string) []string {
	parts, _ := filepath.Glob(filepath.Join(dir, ".rebound-*.part"))
	return parts
}

// partSize returns the size of all the parts in dir.
func partSize(dir string) (size int64) {
	for _, part := range partsIn(dir) {
		if info, err := os.Stat(part); err == nil {
			size += info.Size()
		}
	}
	return size
}

// startStalled returns a fetch to path once it has written all that a stalling step sends.
func startStalled(t *testing.T, path string, args ...string) *clitest.Child {
	want := partSize(filepath.Dir(path)) + cutSize
	c := clitest.NewChild(t, quickFetch(append(args, "-o", path)...)...)
	require.NoError(t, c.Start())
	require.Eventually(t, func() bool { return partSize(filepath.Dir(path)) == want }, clitest.Patience, time.Millisecond)
	return c
}

// awaitJournal returns once the part beside path could be resumed. Its journal is written after it.
func awaitJournal(t *testing.T, path string) {
	lock, err := os.Open(strings.TrimSuffix(partsIn(filepath.Dir(path))[0], partSuffix) + lockSuffix)
	require.NoError(t, err)
	defer lock.Close() //nolint:errcheck // It was only read.
	require.Eventually(t, func() bool {
		j := journal{file: lock}
		j.load()
		return j.length.Load() == cutSize
	}, clitest.Patience, time.Millisecond)
}

func kill(t *testing.T, c *clitest.Child) {
	require.NoError(t, c.Process.Kill())
	c.Finish(t)
}

// leavePart runs a fetch that a cut ends, and returns the path of its output.
func leavePart(t *testing.T, args ...string) string {
	path := filepath.Join(t.TempDir(), "file")
	got := clitest.Run(t, quickFetch(append(args, "--no-resume", "-C-", "-o", path)...)...)
	require.Equal(t, exit.Partial, got.Code, got.Stderr)
	return path
}

// assertOnly compares digests, which keeps a failure readable.
func assertOnly(t *testing.T, path, content string) {
	t.Helper()
	files := filesIn(t, filepath.Dir(path))
	for name, content := range files {
		files[name] = digest(content)
	}
	assert.Equal(t, map[string]string{filepath.Base(path): digest(content)}, files)
}

func rangesAsked(server *reboundtest.Server) (asked []string) {
	for _, req := range server.Requests()[1:] {
		asked = append(asked, req.Header.Get("Range"))
	}
	return asked
}

func TestAKilledDownloadGoesOnFromItsPart(t *testing.T) {
	t.Parallel()
	for _, start := range []func(...reboundtest.Step) *reboundtest.Server{reboundtest.NewServer, reboundtest.NewHTTP2Server} {
		server, path := start(stalling(tagged(contentA, `"a"`)), tagged(contentA, `"a"`)), clitest.TempFile(t, "file", "old")
		t.Cleanup(server.Close)
		args := []string{"-k", "-C", "-", "--sha256", digest(contentA), server.URL}
		c := startStalled(t, path, args...)
		awaitJournal(t, path)
		kill(t, c)
		assert.Equal(t, "old", filesIn(t, filepath.Dir(path))["file"])

		got := clitest.Run(t, quickFetch(append(args, "-o", path, "-w", "%{http_code}")...)...)
		assert.Equal(t, "206", got.Stdout, got.Stderr)
		assert.Contains(t, got.Stderr, "resuming "+path+" after")
		assertOnly(t, path, contentA)
	}
}

func TestTheNextRunGetsTheExactBytes(t *testing.T) {
	t.Parallel()
	type script = []reboundtest.Step
	const monday, tuesday = "Mon, 01 Jan 2024 00:00:00 GMT", "Tue, 02 Jan 2024 00:00:00 GMT"
	a, dated := tagged(contentA, `"a"`), serving(contentA, "Last-Modified", monday)
	sameEnd := contentB[:1000] + contentA[1000:] // which the overlap cannot tell from contentA
	piece := func(from, to int) reboundtest.Step {
		return reboundtest.Step{Status: http.StatusPartialContent, Body: contentA[from:to],
			Header: http.Header{"Etag": {`"a"`}, "Content-Range": {fmt.Sprintf("bytes %d-%d/%d", from, to-1, wholeSize)}}}
	}
	noRanges := reboundtest.Step{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Header.Del("Range")
		a.Handler.ServeHTTP(w, r)
	})}
	const closed = "bytes=55904-99999"
	for name, c := range map[string]struct {
		first   reboundtest.Step
		then    script
		queries [2]string
		flags   []string
		want    string
		asked   []string
	}{
		"an ETag":             {first: a, then: script{a}, want: contentA, asked: []string{theRest}},
		"a date":              {first: dated, then: script{dated}, want: contentA, asked: []string{closed}},
		"a second break":      {first: dated, then: script{{Handler: dated.Handler, CutAfter: 5000}, dated}, want: contentA, asked: []string{closed, "bytes=60904-"}},
		"a new ETag":          {first: a, then: script{tagged(sameEnd, `"b"`)}, want: sameEnd, asked: []string{theRest}},
		"a new date":          {first: dated, then: script{serving(sameEnd, "Last-Modified", tuesday)}, want: sameEnd, asked: []string{closed, ""}},
		"an ETag that lies":   {first: a, then: script{tagged(contentB, `"a"`)}, want: contentB, asked: []string{theRest, ""}},
		"a shorter file":      {first: a, then: script{tagged("short", `"a"`)}, want: "short", asked: []string{theRest, ""}},
		"a weak ETag":         {first: tagged(contentA, `W/"a"`), then: script{tagged(sameEnd, `W/"a"`)}, want: sameEnd, asked: []string{""}},
		"no validator":        {first: serving(contentA), then: script{serving(sameEnd)}, want: sameEnd, asked: []string{""}},
		"Range ignored":       {first: a, then: script{noRanges}, want: contentA, asked: []string{theRest}},
		"Range refused":       {first: a, then: script{{Status: http.StatusForbidden}, a}, want: contentA, asked: []string{theRest, ""}},
		"an earlier range":    {first: a, then: script{piece(7, wholeSize)}, want: contentA, asked: []string{theRest}},
		"a later range":       {first: a, then: script{piece(70_000, wholeSize), a}, want: contentA, asked: []string{theRest, ""}},
		"some of the range":   {first: a, then: script{piece(55_904, 80_000), a}, want: contentA, asked: []string{theRest, ""}},
		"a new encoding":      {first: a, then: script{serving(sameEnd, "ETag", `"a"`, "Content-Encoding", "br")}, want: sameEnd, asked: []string{theRest, ""}},
		"another query":       {first: a, then: script{tagged(sameEnd, `"a"`)}, queries: [2]string{"?id=1", "?id=2"}, want: sameEnd, asked: []string{""}},
		"another path":        {first: a, then: script{tagged(sameEnd, `"a"`)}, queries: [2]string{"/1", "/2"}, want: sameEnd, asked: []string{""}},
		"another header":      {first: a, then: script{tagged(sameEnd, `"a"`)}, flags: []string{"-H", "Accept: a/b"}, want: sameEnd, asked: []string{""}},
		"a new token":         {first: a, then: script{a}, flags: []string{"-H", "Authorization: new"}, want: contentA, asked: []string{theRest}},
		"a new signature":     {first: a, then: script{a}, queries: [2]string{"?X-Amz-Date=1&X-Amz-Signature=1", "?X-Amz-Date=2&X-Amz-Signature=2"}, want: contentA, asked: []string{theRest}},
		"another signed file": {first: a, then: script{tagged(sameEnd, `"a"`)}, queries: [2]string{"?id=1&sig=1", "?id=2&sig=2"}, want: sameEnd, asked: []string{""}},
		"the user's range":    {first: a, then: script{a}, flags: []string{"-H", "Range: bytes=0-9"}, want: contentA[:10], asked: []string{"bytes=0-9"}},
		"a POST":              {first: a, then: script{stepOK}, flags: []string{"-d", "a"}, want: "hello", asked: []string{""}},
	} {
		t.Run(name, func(t *testing.T) {
			server := scripted(t, append(script{cutShort(c.first)}, c.then...)...)
			path := leavePart(t, server.URL+c.queries[0])
			got := clitest.Run(t, quickFetch(append(c.flags, "-C-", "--sha256", digest(c.want), "-o", path, server.URL+c.queries[1])...)...)
			assert.Zero(t, got.Code, got.Stderr)
			assertOnly(t, path, c.want)
			assert.Equal(t, c.asked, rangesAsked(server))
		})
	}
}

func TestARedirectMustLeadToTheSameFileAndNoSecretIsStored(t *testing.T) {
	for second, want := range map[string][]string{"/hush?token=new": {theRest}, "/other?token=hush": {theRest, ""}} {
		store := scripted(t, cutShort(tagged(contentA, `"a"`)), tagged(contentA, `"a"`))
		api := scripted(t, redirectTo(302, store.URL+"/hush?token=hush"), redirectTo(302, store.URL+second))
		args := []string{"-L", "-u", "me:hush", "-H", "X-Plain: hush", api.URL + "?key=hush"}
		path := leavePart(t, args...)
		for name, content := range filesIn(t, filepath.Dir(path)) {
			assert.NotContains(t, name+content, "hush")
		}
		assert.Zero(t, clitest.Run(t, quickFetch(append(args, "-C-", "-o", path)...)...).Code)
		assertOnly(t, path, contentA)
		assert.Equal(t, want, rangesAsked(store))
	}
}

func TestAPartOutlivesRunsThatFail(t *testing.T) {
	a, gone := tagged(contentA, `"a"`), reboundtest.Step{Status: http.StatusNotFound, Body: "gone"}
	server := scripted(t, cutShort(a), stepBusy, gone, gone, gone, reboundtest.Step{Reset: true}, reboundtest.Step{Handler: a.Handler, CutAfter: 9}, a)
	path := leavePart(t, server.URL)
	for _, c := range []struct {
		suffix string
		code   int
	}{{"", exit.Status}, {"", exit.Status}, {"/mistyped", exit.Status}, {"", exit.Receive}, {"", exit.Partial}} {
		got := clitest.Run(t, "fetch", "--retry", "0", "-C-", "-o", path, server.URL+c.suffix)
		assert.Equal(t, c.code, got.Code, got.Stderr)
		assert.Contains(t, got.Stderr, "59 KiB of "+path+" is kept")
		assert.NoFileExists(t, path)
	}
	assert.Contains(t, clitest.Run(t, "fetch", "-C-", "-o", path, server.URL).Stderr, "resuming")
	assertOnly(t, path, contentA)
}

func TestAPartIsUsedOnlyAsFarAsItIsSound(t *testing.T) {
	for name, c := range map[string]struct{ suffix, content, asked string }{
		"zeros after a power cut":  {partSuffix, strings.Repeat("\x00", 10) + contentA[10:cutSize], ""},
		"cut short":                {partSuffix, contentA[:100], ""},
		"longer than the journal":  {partSuffix, contentA[:cutSize] + contentB, theRest},
		"an empty journal":         {lockSuffix, "", ""},
		"a journal full of noise ": {lockSuffix, contentB, ""},
	} {
		t.Run(name, func(t *testing.T) {
			server := scripted(t, cutShort(tagged(contentA, `"a"`)), tagged(contentA, `"a"`))
			path := leavePart(t, server.URL)
			damaged := strings.TrimSuffix(partsIn(filepath.Dir(path))[0], partSuffix) + c.suffix
			require.NoError(t, os.WriteFile(damaged, []byte(c.content), 0o600))
			assert.Zero(t, clitest.Run(t, "fetch", "-C-", "-o", path, server.URL).Code)
			assertOnly(t, path, contentA)
			assert.Equal(t, []string{c.asked}, rangesAsked(server))
		})
	}
}

func TestACompletePartIsPutInPlace(t *testing.T) {
	allButTheEnd := reboundtest.Step{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("ETag", `"a"`)
		fmt.Fprint(w, contentA)
		_ = http.NewResponseController(w).Flush()
		panic(http.ErrAbortHandler)
	})}
	server := scripted(t, allButTheEnd, tagged(contentA, `"a"`))
	path := leavePart(t, server.URL)
	require.EqualValues(t, wholeSize, partSize(filepath.Dir(path)))
	got := clitest.Run(t, "fetch", "-C-", "-o", path, "-w", "%{http_code} %{size_download}", server.URL)
	assert.Equal(t, "206 0", got.Stdout)
	assertOnly(t, path, contentA)
}

func TestAnExistingFileIsNeverTakenForTheBeginning(t *testing.T) {
	for _, old := range []string{contentA, contentB[:cutSize]} {
		path := clitest.TempFile(t, "file", old)
		assert.Zero(t, clitest.Run(t, "fetch", "-C-", "-o", path, scripted(t, tagged(contentA, `"a"`)).URL).Code)
		assertOnly(t, path, contentA)
	}
}

func TestAnUnzippedDownloadLeavesNoPartAndAZippedOneDoes(t *testing.T) {
	var zipped bytes.Buffer
	zip := gzip.NewWriter(&zipped)
	fmt.Fprint(zip, contentA)
	require.NoError(t, zip.Close())
	step := serving(zipped.String(), "ETag", `"a"`, "Content-Encoding", "gzip")
	assert.Empty(t, filesIn(t, filepath.Dir(leavePart(t, "--compressed", scripted(t, cutShort(step)).URL))))

	server := scripted(t, cutShort(step), step)
	path := leavePart(t, server.URL)
	assert.Contains(t, clitest.Run(t, "fetch", "-C-", "-o", path, server.URL).Stderr, "resuming")
	assertOnly(t, path, zipped.String())
}

func TestRunsAtOnceKeepApartAndTheNextRemovesWhatTheKilledLeft(t *testing.T) {
	t.Parallel()
	a := tagged(contentA, `"a"`)
	server, path := scripted(t, stalling(a), stalling(a), tagged(contentB, `"b"`), a), filepath.Join(t.TempDir(), "file")
	first, second := startStalled(t, path, "-C-", server.URL), startStalled(t, path, server.URL)
	assert.Zero(t, clitest.Run(t, "fetch", "-C-", "--sha256", digest(contentB), "-o", path, server.URL).Code)
	assert.EqualValues(t, 2*cutSize, partSize(filepath.Dir(path)))
	kill(t, first)
	kill(t, second)

	assert.Zero(t, clitest.Run(t, "fetch", "-o", path, server.URL).Code)
	assertOnly(t, path, contentA)
	assert.Equal(t, []string{"", "", ""}, rangesAsked(server))
}

func TestManyRunsAtOnceLeaveOneWholeFile(t *testing.T) {
	step := tagged(contentA, `"a"`)
	step.Delay = 5 * time.Millisecond
	server, path := scripted(t, step), filepath.Join(t.TempDir(), "file")
	results := make(chan clitest.Result)
	for range 4 * knownNames {
		go func() { results <- clitest.Run(t, "fetch", "-C-", "-o", path, server.URL) }()
	}
	for range 4 * knownNames {
		assert.Equal(t, clitest.Result{}, <-results)
	}
	assertOnly(t, path, contentA)
}
