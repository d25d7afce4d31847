package sdk

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"encoding/pem"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/logging"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rebound/rebound"
)

var (
	fakeKeys    = credentials.NewStaticCredentialsProvider("AKIDFAKE", "fake", "")
	bucket, key = aws.String("bucket"), aws.String("key")
	anObject    = &s3.GetObjectInput{Bucket: bucket, Key: key}
)

func loadAWSConfig(url string, more ...func(*config.LoadOptions) error) (aws.Config, error) {
	return config.LoadDefaultConfig(context.Background(), append(more,
		config.WithBaseEndpoint(url), config.WithRegion("us-east-1"), config.WithCredentialsProvider(fakeKeys),
		config.WithSharedConfigFiles([]string{}), config.WithSharedCredentialsFiles([]string{}), config.WithLogger(logging.Nop{}))...)
}

func awsConfig(url string) aws.Config { return must(loadAWSConfig(url)) }

func s3Error(status int, code string, header ...string) step {
	return reply(status, "<Error><Code>"+code+"</Code></Error>", append(header, "Content-Type", "application/xml")...)
}

func noise(size int) []byte {
	content := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	return content
}

var signedHeaders = regexp.MustCompile(`SignedHeaders=([^,]+)`)

// wellSigned signs again what the server received, and compares.
func wellSigned(r *http.Request) bool {
	again := must(http.NewRequest(r.Method, "http://"+r.Host+r.RequestURI, nil))
	again.ContentLength = r.ContentLength
	for name := range strings.SplitSeq(signedHeaders.FindStringSubmatch(r.Header.Get("Authorization"))[1], ";") {
		if name != "host" && name != "content-length" {
			again.Header.Set(name, r.Header.Get(name))
		}
	}
	at := must(time.Parse("20060102T150405Z", r.Header.Get("X-Amz-Date")))
	check(v4.NewSigner().SignHTTP(r.Context(), fakeKeys.Value, again, r.Header.Get("X-Amz-Content-Sha256"), "s3", "us-east-1", at))
	return again.Header.Get("Authorization") == r.Header.Get("Authorization")
}

// object serves content, and its ranges, to requests that are signed.
func object(content []byte) step {
	return step{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !wellSigned(r) {
			http.Error(w, "<Error><Code>SignatureDoesNotMatch</Code></Error>", http.StatusForbidden)
			return
		}
		w.Header().Set("ETag", `"v1"`)
		if r.Method != http.MethodGet {
			return
		}
		if r.Header.Get("Range") == "" {
			w.Header().Set("X-Amz-Checksum-Crc32", base64.StdEncoding.EncodeToString(binary.BigEndian.AppendUint32(nil, crc32.ChecksumIEEE(content))))
		}
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(content))
	})}
}

func TestS3UploadIsRepeatedWholeAndStillSigned(t *testing.T) {
	content := noise(3 << 20) // enough for Expect: 100-continue, and for a recording on disk
	slowDown := s3Error(503, "SlowDown", "X-Amz-Retry-After", "1")
	slowDown.Early = true
	srv := serve(t, slowDown, reset, object(nil))

	_, err := newS3(awsConfig(srv.URL)).PutObject(quickly(t), &s3.PutObjectInput{Bucket: bucket, Key: key, Body: fileWith(t, content)})

	require.NoError(t, err)
	require.Len(t, srv.Requests(), 3)
	got := srv.Requests()[2]
	assert.Equal(t, sha256.Sum256(content), got.SHA256)
	assert.Equal(t, hex.EncodeToString(got.SHA256[:]), got.Header.Get("X-Amz-Content-Sha256"))
	assert.Contains(t, got.Header.Get("Amz-Sdk-Request"), "attempt=1;", "the retries were rebound's")
}

func TestS3DownloadThatBreaksIsResumed(t *testing.T) {
	content := noise(100_000)
	for byteRange, want := range map[string][]byte{"": content, "bytes=1000-59999": content[1000:60000]} {
		t.Run("range "+byteRange, func(t *testing.T) {
			srv := serve(t, cut(object(content), 20_000), object(content))
			input := *anObject
			if byteRange != "" {
				input.Range = &byteRange // which the SDK signs
			}

			out, err := newS3(awsConfig(srv.URL)).GetObject(quickly(t), &input)
			require.NoError(t, err)
			defer out.Body.Close()
			got, err := io.ReadAll(out.Body)

			require.NoError(t, err)
			assert.Equal(t, sha256.Sum256(want), sha256.Sum256(got))
		})
	}
}

func TestS3sTypedErrorsSurvive(t *testing.T) {
	get := func(answer step, requests int) error {
		srv := serve(t, answer)
		_, err := newS3(awsConfig(srv.URL)).GetObject(quickly(t), anObject)
		assert.Len(t, srv.Requests(), requests)
		return err
	}

	assert.ErrorAs(t, get(s3Error(404, "NoSuchKey"), 1), new(*types.NoSuchKey))

	var failure smithy.APIError
	require.ErrorAs(t, get(s3Error(503, "SlowDown"), 5), &failure)
	assert.Equal(t, "SlowDown", failure.ErrorCode())

	require.ErrorAs(t, get(s3Error(301, "PermanentRedirect"), 1), &failure)
	assert.Equal(t, "PermanentRedirect", failure.ErrorCode())
}

func TestS3ConditionalWriteIsNotToldThatItLostToItself(t *testing.T) {
	srv := serve(t, reset, s3Error(412, "PreconditionFailed"))

	_, err := newS3(awsConfig(srv.URL)).PutObject(quickly(t),
		&s3.PutObjectInput{Bucket: bucket, Key: key, IfNoneMatch: aws.String("*"), Body: strings.NewReader("mine")})

	assert.Equal(t, rebound.ReasonUnknown, rebound.RecordOf(nil, err).Reason)
	assert.Len(t, srv.Requests(), 2)
}

func TestS3sOwnRetriesCoverWhatReboundCannot(t *testing.T) {
	put := func(ctx context.Context, client *s3.Client) error {
		_, err := client.PutObject(ctx, &s3.PutObjectInput{Bucket: bucket, Key: key, Body: bytes.NewReader(noise(2 << 20))})
		return err
	}
	tooLongToRecord := func(ctx context.Context, client *s3.Client) error {
		return put(rebound.Override(ctx, rebound.WithBodyBuffer(1<<20, 1<<20)), client)
	}
	complete := func(ctx context.Context, client *s3.Client) error {
		_, err := client.CompleteMultipartUpload(ctx, &s3.CompleteMultipartUploadInput{Bucket: bucket, Key: key, UploadId: aws.String("1")})
		return err
	}
	for name, c := range map[string]struct {
		first step
		call  func(context.Context, *s3.Client) error
	}{
		"400 RequestTimeout":      {s3Error(400, "RequestTimeout"), put},
		"a clock that is wrong":   {s3Error(403, "RequestTimeTooSkewed", "Date", time.Now().Add(time.Hour).UTC().Format(http.TimeFormat)), put},
		"a long upload and a 500": {s3Error(500, "InternalError"), tooLongToRecord},
		"a long upload, reset":    {reset, tooLongToRecord},
		"an error inside a 200":   {s3Error(200, "InternalError"), complete},
		"a POST and a 503":        {s3Error(503, "SlowDown"), complete},
		"a POST, reset":           {reset, complete},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel() // the SDK's waits are real
			srv := serve(t, c.first, step{Body: "<Result/>"})

			require.NoError(t, c.call(quickly(t), newS3(awsConfig(srv.URL))))

			require.Len(t, srv.Requests(), 2)
			assert.Contains(t, srv.Requests()[1].Header.Get("Amz-Sdk-Request"), "attempt=2;")

			options := newS3(awsConfig(serve(t, c.first, step{Body: "<Result/>"}).URL)).Options()
			options.Retryer = aws.NopRetryer{}
			assert.Error(t, c.call(quickly(t), s3.New(options)), "with the SDK's retries all off")
		})
	}
}

func TestS3WithACABundle(t *testing.T) {
	var requests atomic.Int32
	bodies := make(chan []byte, 2)
	srv := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if bodies <- body; requests.Add(1) == 1 {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	defer srv.Close()
	t.Setenv("AWS_CA_BUNDLE", fileWith(t, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: srv.Certificate().Raw})).Name())

	_, err := loadAWSConfig(srv.URL, config.WithHTTPClient(rebound.NewClient()))
	assert.ErrorContains(t, err, "unable to add custom RootCAs")

	// Over TLS the SDK takes a body that it cannot rewind, and sends its checksum after it.
	_, err = newS3(awsConfig(srv.URL)).PutObject(quickly(t),
		&s3.PutObjectInput{Bucket: bucket, Key: key, Body: io.MultiReader(strings.NewReader("data")), ContentLength: aws.Int64(4)})
	require.NoError(t, err)
	first, second := <-bodies, <-bodies
	assert.Contains(t, string(first), "data\r\n0\r\nx-amz-checksum-")
	assert.Equal(t, first, second)
}
