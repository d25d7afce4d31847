package rebound_test

import (
	"cmp"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// filesNamed returns the text of every file in the tree whose name fits pattern.
func filesNamed(t *testing.T, pattern string) map[string]string {
	files := map[string]string{}
	require.NoError(t, filepath.WalkDir(".", func(path string, _ fs.DirEntry, err error) error {
		if match, _ := filepath.Match(pattern, filepath.Base(path)); err != nil || !match {
			return err
		}
		text, err := os.ReadFile(path)
		files[path] = string(text)
		return err
	}))
	require.NotEmpty(t, files)
	return files
}

// eachInDocs calls check with the first group of every match in every page.
func eachInDocs(t *testing.T, expr string, check func(page, found string)) {
	var n int
	for page, text := range filesNamed(t, "*.md") {
		for _, m := range regexp.MustCompile(expr).FindAllStringSubmatch(text, -1) {
			check(page, m[1])
			n++
		}
	}
	require.Positive(t, n)
}

func flatten(code string) string { return strings.Join(strings.Fields(code), " ") }

func codeIn(t *testing.T, pattern string) string {
	var code strings.Builder
	for _, text := range filesNamed(t, pattern) {
		code.WriteString(flatten(text))
	}
	return code.String()
}

func TestGoSnippetsInTheDocsAreCompiledExamples(t *testing.T) {
	examples := codeIn(t, "example*_test.go")
	eachInDocs(t, "(?s)```go\r?\n(.*?)```", func(page, snippet string) {
		if !strings.Contains(examples, flatten(snippet)) {
			t.Errorf("%s has a snippet that is in no Example:\n%s", page, snippet)
		}
	})
}

func TestTestsThatTheDocsNameExist(t *testing.T) {
	tests := codeIn(t, "*_test.go")
	eachInDocs(t, "`((?:Test|Example|Benchmark)\\w+)`", func(page, name string) {
		if !strings.Contains(tests, "func "+name+"(") {
			t.Errorf("%s names %s, which does not exist", page, name)
		}
	})
}

func TestLinksInTheDocsLeadSomewhere(t *testing.T) {
	pages := filesNamed(t, "*.md")
	eachInDocs(t, `\]\(([^):\s]*[./#][^):\s]*)\)`, func(page, link string) {
		target, anchor, _ := strings.Cut(link, "#")
		target = filepath.Join(filepath.Dir(page), cmp.Or(target, filepath.Base(page)))
		_, err := os.Stat(target)
		if assert.NoError(t, err, "a link in %s", page) && anchor != "" {
			assert.Contains(t, anchorsOf(pages[target]), anchor, "a link in %s to %s", page, target)
		}
	})
}

// anchorsOf returns the headings of a page as links spell them.
func anchorsOf(text string) (anchors []string) {
	punctuation := regexp.MustCompile(`[^\w -]`)
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(text, -1) {
		anchors = append(anchors, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-"))
	}
	return anchors
}

func TestEveryReasonIsExplained(t *testing.T) {
	page := filesNamed(t, "why-not-retried.md")[filepath.Join("docs", "why-not-retried.md")]
	reasons := regexp.MustCompile(`Reason = "(\w+)"`).FindAllStringSubmatch(codeIn(t, "record.go"), -1)
	require.NotEmpty(t, reasons)
	for _, reason := range reasons {
		assert.Contains(t, page, "| `"+reason[1]+"` |")
	}
}
