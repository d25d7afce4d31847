package rebound_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound/internal/testenv"
	"github.com/rebound/rebound/reboundtest"
)

const module = testenv.RootModule

var guardPackages = []string{"failover", "breaker", "ratelimit", "bulkhead", "hedge"}

func TestImportsRunOneWay(t *testing.T) {
	t.Parallel()
	deps := func(pkg string) []string {
		return strings.Fields(testenv.Run(t, ".", "go", "list", "-deps", "-f", "{{if not .Standard}}{{.ImportPath}}{{end}}", pkg))
	}
	for _, dep := range deps(".") {
		assert.Regexp(t, `^(github.com/hashicorp/go-cleanhttp|`+module+`(/internal/.*)?)$`, dep)
	}
	for _, guard := range guardPackages {
		got := deps("./" + guard)
		assert.Contains(t, got, module)
		for _, other := range guardPackages {
			assert.Equal(t, other == guard, slices.Contains(got, module+"/"+other), "%s and %s", guard, other)
		}
	}
	for _, dep := range deps("./queue") {
		assert.NotRegexp(t, "sqlite|amqp", dep, "the queue links no store")
	}
}

const outsideProgram = `package main

import (
	"fmt"
	"net/http"
	"os"
	"runtime/debug"

	"github.com/rebound/rebound"
)

func main() {
	http.DefaultClient = rebound.NewClient()
	fmt.Println(rebound.RecordOf(http.Get(os.Args[1])))
	info, _ := debug.ReadBuildInfo()
	for _, dep := range info.Deps {
		fmt.Println(dep.Path)
	}
}
`

// outsideModule starts a module with a program in it, which gets the root from git.
func outsideModule(t *testing.T, program string) (dir string) {
	testenv.Full(t)
	testenv.PublishSource(t, ".")
	dir = t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "main.go"), []byte(program), 0o600))
	testenv.Run(t, dir, "go", "mod", "init", "example.test/app")
	version := strings.TrimSpace(testenv.Run(t, dir, "go", "list", "-m", "-f", "{{.Version}}", module+"@main"))
	testenv.Run(t, dir, "go", "mod", "edit", "-require", module+"@"+version)
	return dir
}

func TestAProgramOutsideGetsTheModuleFromGitAndLinksOnlyCleanhttp(t *testing.T) {
	server := reboundtest.NewServer(reboundtest.Step{Status: 503}, reboundtest.Step{})
	defer server.Close()

	out := testenv.Run(t, outsideModule(t, outsideProgram), "go", "run", "-mod=mod", ".", server.URL)

	assert.Equal(t, "2 attempts (503, 200), answered\ngithub.com/hashicorp/go-cleanhttp\n"+module+"\n", out)
}

func TestTheRootAndTheGuardsAddOnlyCleanhttpXTimeAndTestLibrariesToAModuleGraph(t *testing.T) {
	program := "package main\n"
	for _, guard := range guardPackages {
		program += `import _ "` + module + "/" + guard + "\"\n"
	}
	app := outsideModule(t, program)
	testenv.Run(t, app, "go", "list", "-mod=mod", "-deps", ".")

	// With -e, since the module cache need not know the date of each version.
	graph := strings.Fields(testenv.Run(t, app, "go", "list", "-m", "-e", "-f", "{{.Path}}", "all"))

	assert.ElementsMatch(t, []string{
		"example.test/app", module, "github.com/hashicorp/go-cleanhttp", "golang.org/x/time",
		"github.com/jarcoal/httpmock", "github.com/stretchr/testify", "go.uber.org/goleak", "go.yaml.in/yaml/v3", // for tests
	}, graph)
}

// The workspace lends every module the requirements of the others.
func TestTheRootModuleAndItsTestsNeedNoWorkspace(t *testing.T) {
	t.Setenv("GOWORK", "off")
	assert.Contains(t, testenv.Run(t, ".", "go", "list", "-deps", "-test", "./..."), module+"/failover\n")
}
