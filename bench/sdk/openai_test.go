package sdk

import (
	"bytes"
	"net/http"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
)

var aCompletion = reply(200, `{"choices":[{"message":{"role":"assistant","content":"hello"}}]}`)

func ask(question string) openai.ChatCompletionNewParams {
	return openai.ChatCompletionNewParams{Model: "m", Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage(question)}}
}

func TestOpenAIChatIsRepeatedOnlyIfNotApplied(t *testing.T) {
	for name, c := range map[string]struct {
		first    step
		repeated bool
	}{
		"408":                 {reply(408, "{}"), true},
		"429":                 {reply(429, "{}", "Retry-After-Ms", "1"), true},
		"529":                 {reply(529, "{}"), true},
		"409, told to retry":  {reply(409, "{}", "X-Should-Retry", "true"), true},
		"429, told not to":    {reply(429, "{}", "X-Should-Retry", "false"), false},
		"500":                 {reply(500, "{}"), false},
		"a reset":             {reset, false},
		"an answer cut short": {cut(aCompletion, 10), false},
	} {
		t.Run(name, func(t *testing.T) {
			srv := serve(t, c.first, aCompletion)

			_, err := newOpenAI(srv.URL).Chat.Completions.New(quickly(t), ask("hi"))

			if c.repeated {
				require.NoError(t, err)
				assert.Equal(t, srv.Requests()[0].Body, srv.Requests()[1].Body)
			} else {
				assert.Error(t, err)
				assert.Len(t, srv.Requests(), 1)
			}
		})
	}
}

func TestOpenAIsTypedErrorCarriesTheRecord(t *testing.T) {
	srv := serve(t, reply(529, `{"error":{"code":"overloaded","message":"try later"}}`))

	_, err := newOpenAI(srv.URL).Chat.Completions.New(quickly(t), ask("hi"))

	var failure *openai.Error
	require.ErrorAs(t, err, &failure)
	assert.Equal(t, "overloaded", failure.Code)
	assert.Len(t, rebound.RecordOf(failure.Response, nil).Attempts, 5)
}

func TestOpenAIStreamsAsItArrivesAndIsNotStartedOver(t *testing.T) {
	pieces := make(chan string)
	srv := serve(t, reply(529, "{}"), feed("text/event-stream", pieces))

	stream := newOpenAI(srv.URL).Chat.Completions.NewStreaming(quickly(t), ask("hi"))
	defer func() { assert.NoError(t, stream.Close()) }()

	require.NoError(t, stream.Err())
	for _, word := range []string{"one", "two"} {
		pieces <- `data: {"choices":[{"delta":{"content":"` + word + `"}}]}` + "\n\n"
		require.True(t, stream.Next())
		assert.Equal(t, word, stream.Current().Choices[0].Delta.Content)
	}
	close(pieces)
	assert.False(t, stream.Next())
	assert.Error(t, stream.Err())
	assert.Len(t, srv.Requests(), 2)
}

func TestOpenAIUploadIsSentWholeAfterAnEarlyRefusal(t *testing.T) {
	content := bytes.Repeat([]byte("{}\n"), 30_000)
	srv := serve(t, step{Status: http.StatusTooManyRequests, Early: true}, reply(200, `{"id":"file-1"}`))

	file, err := newOpenAI(srv.URL).Files.New(quickly(t), openai.FileNewParams{File: fileWith(t, content), Purpose: openai.FilePurposeBatch})

	require.NoError(t, err)
	assert.Equal(t, "file-1", file.ID)
	assert.True(t, bytes.Contains(srv.Requests()[1].Body, content))
}
