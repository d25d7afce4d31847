package sdk

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/reboundtest"
)

var pods = schema.GroupVersionResource{Version: "v1", Resource: "pods"}

func kubeConfig(srv *reboundtest.Server) *rest.Config {
	return &rest.Config{Host: srv.URL, BearerToken: "fake", Transport: srv.Transport()}
}

func podsAt(srv *reboundtest.Server) dynamic.ResourceInterface {
	return newKubernetes(kubeConfig(srv)).Resource(pods)
}

func pod(version string) string {
	return `{"apiVersion":"v1","kind":"Pod","metadata":{"name":"web","resourceVersion":"` + version + `"}}`
}

func modified(version string) string { return `{"type":"MODIFIED","object":` + pod(version) + "}\n" }

func aPod() *unstructured.Unstructured {
	var p unstructured.Unstructured
	check(p.UnmarshalJSON([]byte(pod("1"))))
	return &p
}

func kubeError(code int, reason metav1.StatusReason, header ...string) step {
	const status = `{"apiVersion":"v1","kind":"Status","status":"Failure","code":%d,"reason":%q,"details":{"retryAfterSeconds":1}}`
	return reply(code, fmt.Sprintf(status, code, reason), header...)
}

func TestKubernetesTypedErrorsSurvive(t *testing.T) {
	srv := serve(t, kubeError(429, metav1.StatusReasonTooManyRequests, "Retry-After", "0"))

	_, err := podsAt(srv).Create(quickly(t), aPod(), metav1.CreateOptions{})

	assert.True(t, apierrors.IsTooManyRequests(err), err)
	seconds, _ := apierrors.SuggestsClientDelay(err)
	assert.Equal(t, 1, seconds)
	assert.Len(t, srv.Requests(), 5)
	assert.Equal(t, "Bearer fake", srv.Requests()[4].Header.Get("Authorization"))
}

func TestKubernetesCreateThatMayHaveBeenAppliedIsNotRepeated(t *testing.T) {
	for _, first := range []step{reset, kubeError(504, metav1.StatusReasonTimeout, "Retry-After", "0")} {
		srv := serve(t, first, reply(201, pod("1")))

		_, err := podsAt(srv).Create(quickly(t), aPod(), metav1.CreateOptions{})

		assert.Error(t, err)
		assert.Len(t, srv.Requests(), 1)
	}
}

func TestKubernetesUpdateIsNotToldThatItConflictsWithItself(t *testing.T) {
	conflict := kubeError(409, metav1.StatusReasonConflict)

	_, err := podsAt(serve(t, conflict)).Update(quickly(t), aPod(), metav1.UpdateOptions{})
	assert.True(t, apierrors.IsConflict(err), err)

	_, err = podsAt(serve(t, reset, conflict)).Update(quickly(t), aPod(), metav1.UpdateOptions{})
	assert.False(t, apierrors.IsConflict(err), "RetryOnConflict would apply the change a second time")
	assert.Equal(t, rebound.ReasonUnknown, rebound.RecordOf(nil, err).Reason)
}

func TestKubernetesWatchDeliversEachEventOnceAndEndsWhenItBreaks(t *testing.T) {
	for name, start := range map[string]func(...step) *reboundtest.Server{"HTTP/1.1": reboundtest.NewServer, "HTTP/2": reboundtest.NewHTTP2Server} {
		t.Run(name, func(t *testing.T) {
			pieces := make(chan string)
			srv := closing(t, start(reply(503, "{}"), feed("application/json", pieces), reply(200, modified("2")+modified("3")+modified("4"))))

			watcher, err := podsAt(srv).Watch(quickly(t), metav1.ListOptions{})
			require.NoError(t, err)
			defer watcher.Stop()

			for _, version := range []string{"1", "2"} {
				pieces <- modified(version)
				event := <-watcher.ResultChan()
				assert.Equal(t, version, event.Object.(*unstructured.Unstructured).GetResourceVersion())
			}
			close(pieces)
			for event := range watcher.ResultChan() {
				assert.Equal(t, watch.Error, event.Type)
			}
			assert.LessOrEqual(t, len(srv.Requests()), 3, "a body that breaks this soon is asked for once more")
		})
	}
}
