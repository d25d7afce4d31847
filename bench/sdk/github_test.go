package sdk

import (
	"crypto/sha256"
	"testing"

	"github.com/google/go-github/v93/github"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Package bench has go-github's typed errors, and its use with oauth2.

func TestGitHubUploadWaitsForItsQuota(t *testing.T) {
	content := noise(100_000)
	limited := reply(403, "{}", "X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "0.01")
	srv := serve(t, limited, reply(201, `{"id":7}`))

	asset, _, err := newGitHub(srv.URL+"/").Repositories.UploadReleaseAsset(quickly(t), "o", "r", 1, &github.UploadOptions{Name: "a"}, fileWith(t, content))

	require.NoError(t, err)
	assert.EqualValues(t, 7, asset.GetID())
	assert.Equal(t, sha256.Sum256(content), srv.Requests()[1].SHA256)
}

func TestGitHubCreateIsNotRepeatedAfterA502(t *testing.T) {
	srv := serve(t, reply(502, "{}"), reply(201, "{}"))

	_, _, err := newGitHub(srv.URL+"/").Repositories.Create(quickly(t), "", github.CreateRepositoryRequest{})

	assert.ErrorAs(t, err, new(*github.ErrorResponse))
	assert.Len(t, srv.Requests(), 1)
}

func TestGitHubReplyWithAWeakETagIsRecoveredWhenCut(t *testing.T) {
	whole := reply(200, `{"name":"rebound"}`, "ETag", `W/"v1"`)
	srv := serve(t, cut(whole, 5), whole)

	repo, _, err := newGitHub(srv.URL+"/").Repositories.Get(quickly(t), "o", "r")

	require.NoError(t, err)
	assert.Equal(t, "rebound", repo.GetName())
}
