package main

import (
	"errors"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	cachev1 "oarlock.dev/plugins/memcached/api/v1"
	"oarlock.dev/sdk"
	"oarlock.dev/sdk/oarlocktest"
)

func reconciled(objects ...any) (*oarlock.Response, error) {
	pool := &cachev1.Memcached{Spec: cachev1.MemcachedSpec{Servers: 2, Memory: resource.MustParse("1Gi")}}
	request := &oarlock.Request[cachev1.Memcached]{Context: oarlocktest.Host{Objects: objects}.Context(), Parent: pool}
	response := new(oarlock.Response)
	return response, reconcile(request, response)
}

func TestAServerGetsMoreMemoryThanItCaches(t *testing.T) {
	response, err := reconciled(map[string]any{
		"apiVersion": "v1",
		"kind":       "ConfigMap",
		"metadata":   map[string]string{"namespace": "platform", "name": "images"},
		"data":       map[string]string{"memcached": "memcached:1.6"},
	})
	if err != nil {
		t.Fatal(err)
	}
	server := response.Children[1].Object.(*appsv1.StatefulSet).Spec.Template.Spec.Containers[0]
	if limit := server.Resources.Limits.Memory().String(); server.Args[0] != "--memory-limit=1024" || limit != "1280Mi" {
		t.Errorf("it has the arguments %v and the limit %s", server.Args, limit)
	}
}

func TestAPoolWaitsForItsImage(t *testing.T) {
	_, err := reconciled()
	if failure, is := errors.AsType[*oarlock.Failure](err); !is || failure.Reason != "NoImage" {
		t.Errorf("it gives %v", err)
	}
}
