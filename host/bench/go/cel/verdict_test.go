// Package cel times the API server's own evaluation of ValidatingAdmissionPolicies.
package cel

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	registration "k8s.io/api/admissionregistration/v1"
	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/admission/plugin/cel"
	"k8s.io/apiserver/pkg/admission/plugin/policy/validating"
	celconfig "k8s.io/apiserver/pkg/apis/cel"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/cel/environment"
)

func must(b *testing.B, err error) {
	if err != nil {
		b.Fatal(err)
	}
}

// objectsIn returns the objects of a folder's YAML files, by their kind and name.
func objectsIn(b *testing.B, folder string) map[[2]string]*unstructured.Unstructured {
	files, err := filepath.Glob(folder + "/*.yaml")
	must(b, err)
	objects := map[[2]string]*unstructured.Unstructured{}
	for _, name := range files {
		file, err := os.Open(name)
		must(b, err)
		for decoder := yaml.NewYAMLToJSONDecoder(file); ; {
			object := new(unstructured.Unstructured)
			if err := decoder.Decode(object); errors.Is(err, io.EOF) {
				break
			} else {
				must(b, err)
			}
			objects[[2]string{object.GetKind(), object.GetName()}] = object
		}
		must(b, file.Close())
	}
	return objects
}

// compile leaves out match conditions and audit annotations, which only makes the native engine faster.
func compile(b *testing.B, spec registration.ValidatingAdmissionPolicySpec) validating.Validator {
	compiler, err := cel.NewCompositedCompiler(environment.MustBaseEnvSet(environment.DefaultCompatibilityVersion()))
	must(b, err)
	declarations := cel.OptionalVariableDeclarations{HasParams: spec.ParamKind != nil}
	for _, variable := range spec.Variables {
		compiler.CompileAndStoreVariable(&validating.Variable{Name: variable.Name, Expression: variable.Expression}, declarations, environment.StoredExpressions)
	}
	conditions := make([]cel.ExpressionAccessor, len(spec.Validations))
	messages := slices.Clone(conditions)
	for index, validation := range spec.Validations {
		conditions[index] = &validating.ValidationCondition{Expression: validation.Expression, Message: validation.Message}
		if validation.MessageExpression != "" {
			messages[index] = &validating.MessageExpressionCondition{MessageExpression: validation.MessageExpression}
		}
	}
	evaluator := func(all []cel.ExpressionAccessor) cel.ConditionEvaluator {
		return compiler.CompileCondition(all, declarations, environment.StoredExpressions)
	}
	return validating.NewValidator(evaluator(conditions), nil, evaluator(nil), evaluator(messages), spec.FailurePolicy, nil)
}

// BenchmarkVerdict evaluates each binding of the folder BENCH_POLICIES on the Pod BENCH_OBJECT, which is decoded once.
func BenchmarkVerdict(b *testing.B) {
	type bound struct {
		validator validating.Validator
		params    runtime.Object
	}
	var all []bound
	objects := objectsIn(b, os.Getenv("BENCH_POLICIES"))
	for key, object := range objects {
		if key[0] != "ValidatingAdmissionPolicyBinding" {
			continue
		}
		var binding registration.ValidatingAdmissionPolicyBinding
		var policy registration.ValidatingAdmissionPolicy
		must(b, runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &binding))
		source := objects[[2]string{"ValidatingAdmissionPolicy", binding.Spec.PolicyName}]
		must(b, runtime.DefaultUnstructuredConverter.FromUnstructured(source.Object, &policy))
		added := bound{validator: compile(b, policy.Spec)}
		if policy.Spec.ParamKind != nil {
			added.params = objects[[2]string{policy.Spec.ParamKind.Kind, binding.Spec.ParamRef.Name}]
		}
		all = append(all, added)
	}

	pod := new(core.Pod)
	must(b, json.Unmarshal([]byte(os.Getenv("BENCH_OBJECT")), pod))
	kind, resource := core.SchemeGroupVersion.WithKind("Pod"), core.SchemeGroupVersion.WithResource("pods")
	var times []time.Duration
	for b.Loop() {
		started := time.Now()
		attributes := admission.NewAttributesRecord(pod, nil, kind, pod.Namespace, pod.Name, resource, "", admission.Create, nil, false, &user.DefaultInfo{})
		versioned := &admission.VersionedAttributes{Attributes: attributes, VersionedKind: kind, VersionedObject: admission.NewLazyObject(pod)}
		isDenied := false
		for _, each := range all {
			result := each.validator.Validate(b.Context(), resource, versioned, each.params, nil, celconfig.RuntimeCELCostBudget, nil)
			for _, decision := range result.Decisions {
				isDenied = isDenied || decision.Evaluation == validating.EvalDeny
			}
		}
		times = append(times, time.Since(started))
		if !isDenied {
			b.Fatal("no policy denies the Pod")
		}
	}
	slices.Sort(times)
	b.ReportMetric(times[len(times)/2].Seconds()*1000, "p50-ms")
	b.ReportMetric(times[len(times)*99/100].Seconds()*1000, "p99-ms")
}
