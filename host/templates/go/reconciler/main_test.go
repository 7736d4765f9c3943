package main

import (
	"strings"
	"testing"

	"oarlock.dev/sdk"
	"oarlock.dev/sdk/oarlocktest"
)

func TestItGreets(t *testing.T) {
	var parent Parent
	parent.Spec.To = "world"
	request := &oarlock.Request[Parent]{Context: oarlocktest.Host{}.Context(), Parent: &parent}

	var response oarlock.Response
	if err := reconcile(request, &response); err != nil {
		t.Fatal(err)
	}
	if greeting := response.Children[0].Object.(*ConfigMap).Data["greeting"]; !strings.HasSuffix(greeting, ", world!") {
		t.Errorf("the greeting is %q", greeting)
	}
}
