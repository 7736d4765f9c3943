package library

import (
	"encoding/json"
	"errors"
	"os"
	"strings"
	"testing"

	"oarlock.dev/sdk"
	"oarlock.dev/sdk/oarlocktest"
)

// edited returns the sample policy on images, with one text replaced.
func edited(t *testing.T, old, replacement string) oarlocktest.Host {
	content, err := os.ReadFile("../../testdata/policies/images.yaml")
	if err != nil || !strings.Contains(string(content), old) {
		t.Fatalf("images.yaml has no %q: %v", old, err)
	}
	return oarlocktest.Host{Files: map[string]string{"images.yaml": strings.Replace(string(content), old, replacement, 1)}}
}

func TestWhatCannotBeHonouredFailsWithItsFileAndLine(t *testing.T) {
	const condition = "size(variables.untrusted) == 0"
	for _, fault := range [][3]string{
		{condition, "authorizer.path('/').check('get').allowed()", "images.yaml:16: ValidatingAdmissionPolicy trusted-images: it uses authorizer"},
		{condition, "size(variables.unknown) == 0", "images.yaml:16: ValidatingAdmissionPolicy trusted-images: compilation failed"},
		{"  validations:", "  validation:", `images.yaml:15: ValidatingAdmissionPolicy trusted-images: spec has the unknown field "validation"`},
		{`apiGroups: [""]`, "apiGroups: [admissionregistration.k8s.io]", "the API server asks no webhook about"},
		{"policyName: trusted-images", "policyName: other", `images.yaml:24: ValidatingAdmissionPolicyBinding trusted-images: no ValidatingAdmissionPolicy here is named "other"`},
		{"kind: ValidatingAdmissionPolicyBinding", "kind: MutatingAdmissionPolicy", "it would not be enforced"},
	} {
		err := new(Library).Load(edited(t, fault[0], fault[1]).Context())
		if err == nil || !strings.Contains(err.Error(), fault[2]) {
			t.Errorf("got %v, want %s", err, fault[2])
		}
	}
}

func TestAReadThatFailsIsNotIgnored(t *testing.T) {
	library := new(Library)
	host := edited(t, "  paramKind:", "  failurePolicy: Ignore\n  paramKind:")
	host.Files["images.yaml"] = strings.Replace(host.Files["images.yaml"], "paramRef: {name: our-registry", "paramRef: {name: unpacked", 1)
	if err := library.Load(host.Context()); err != nil {
		t.Fatal(err)
	}

	// These parameters cannot be decoded, which fails the read.
	host.Objects = []any{json.RawMessage(`{"apiVersion":"v1","kind":"ConfigMap","metadata":{"namespace":"default","name":"unpacked"},"size":1e999}`)}
	pod := json.RawMessage(`{"metadata":{"name":"web"},"spec":{"containers":[{"image":"nginx"}]}}`)
	review := &oarlock.Review[json.RawMessage]{Context: host.Context(), Object: &pod}
	review.RawAttributes = json.RawMessage(`{"operation":"CREATE","namespace":"shop","resource":{"version":"v1","resource":"pods"}}`)
	if err := json.Unmarshal(review.RawAttributes, &review.Attributes); err != nil {
		t.Fatal(err)
	}
	if err := library.Evaluate(review, new(oarlock.Verdict)); !errors.As(err, new(readError)) {
		t.Errorf("got %v", err)
	}
}
