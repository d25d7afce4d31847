package main

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/rebound/rebound/internal/testenv"
)

func TestTheCommandInstallsFromAGitURL(t *testing.T) {
	testenv.Full(t)
	const command = testenv.RootModule + "/cmd/rebound"
	siblings := strings.Fields(testenv.Run(t, ".", "go", "list", "-deps", "-f",
		`{{with .Module}}{{if and .Main (ne .Path "`+command+`")}}{{.Path}}@main{{end}}{{end}}`))
	repo, bin := testenv.PublishSource(t, "../.."), t.TempDir()
	testenv.Run(t, filepath.Join(repo, "cmd/rebound"), "go", append([]string{"get"}, siblings...)...)
	testenv.Commit(t, repo)
	pinned := strings.TrimSpace(testenv.Run(t, repo, "git", "rev-parse", "HEAD"))
	t.Setenv("GOBIN", bin)

	// With no temporary paths in it, most of the build is cached from run to run.
	testenv.Run(t, bin, "go", "install", "-trimpath", command+"@main")

	installed := filepath.Join(bin, "rebound")
	assert.Contains(t, testenv.Run(t, bin, installed, "--version"), pinned[:12])
	assert.Regexp(t, `(?s)safe to repeat.*\n  demo .*\n  explain .*\n  fetch .*\n  proxy .*\n  queue `, testenv.Run(t, bin, installed))
}
