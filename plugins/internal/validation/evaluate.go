package validation

import (
	"errors"
	"fmt"
	"strings"

	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/interpreter"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	admissioncel "k8s.io/apiserver/pkg/admission/plugin/cel"
	celconfig "k8s.io/apiserver/pkg/apis/cel"
	apiservercel "k8s.io/apiserver/pkg/cel"
	"k8s.io/apiserver/pkg/cel/lazy"
)

var (
	errOutOfBudget = errors.New("validation failed due to running out of cost budget, no further validation rules will be run")
	variablesType  = apiservercel.NewObjectType("kubernetes.variables", nil)
)

// A Result is what a Program makes of one request.
type Result struct {
	// Violations has the message of each validation that is false, and of each failure that is not ignored.
	Violations []string
	// Annotations has each audit annotation as "key: value".
	Annotations []string
	// AnnotationFailures deny whatever a binding's actions are.
	AnnotationFailures []string
}

// Evaluate gives the API server's verdict, in its words. namespace and params may be nil.
func (p *Program) Evaluate(request *Request, namespace, params map[string]any) Result {
	var result Result
	fail := func(list *[]string, err error) {
		if !p.IgnoresFailures {
			*list = append(*list, err.Error())
		}
	}
	if matches, err := p.matches(request, params); !matches {
		if err != nil {
			fail(&result.Violations, err)
		}
		return result
	}

	run := p.start(request, namespace, params, celconfig.RuntimeCELCostBudget)
	for _, validation := range p.validations {
		value, err := run.evaluate(validation.condition)
		if errors.Is(err, errOutOfBudget) {
			result.Violations = nil
			fail(&result.Violations, err)
			return result
		}
		if err != nil {
			fail(&result.Violations, err)
		} else if value != types.True {
			result.Violations = append(result.Violations, run.messageOf(validation))
		}
	}
	for _, annotation := range p.annotations {
		value, err := run.evaluate(annotation)
		if err != nil {
			fail(&result.AnnotationFailures, err)
		} else if text, _ := value.Value().(string); strings.TrimSpace(text) != "" {
			result.Annotations = append(result.Annotations, annotation.name+": "+strings.TrimSpace(text))
		}
	}
	return result
}

// matches returns an error only if no condition is false.
func (p *Program) matches(request *Request, params map[string]any) (bool, error) {
	if len(p.conditions) == 0 {
		return true, nil
	}
	run := p.start(request, nil, params, celconfig.RuntimeCELCostBudgetMatchConditions)
	var failures []error
	for _, condition := range p.conditions {
		value, err := run.evaluate(condition)
		if value == types.False {
			return false, nil
		}
		if err != nil {
			failures = append(failures, err)
		}
	}
	return failures == nil, utilerrors.NewAggregate(failures)
}

// A run gives expressions their values, works out each variable once, and keeps to a budget of cost.
type run struct {
	program           *Program
	request           *Request
	namespace, params map[string]any
	variables         *lazy.MapValue
	budget            int64
}

func (p *Program) start(request *Request, namespace, params map[string]any, budget int64) *run {
	return &run{program: p, request: request, namespace: namespace, params: params, budget: budget}
}

func (r *run) evaluate(compiled *expression) (ref.Val, error) {
	value, err := r.spend(compiled)
	if r.budget < 0 {
		return nil, errOutOfBudget
	}
	if err != nil {
		return nil, fmt.Errorf("expression '%v' resulted in error: %v", compiled.text, err)
	}
	return value, nil
}

func (r *run) spend(compiled *expression) (ref.Val, error) {
	value, details, err := compiled.program.Eval(r)
	if cost := details.ActualCost(); cost != nil {
		r.budget -= int64(*cost)
	}
	return value, err
}

func (r *run) messageOf(validation check) string {
	if validation.message == nil {
		return validation.fallback
	}
	value, err := r.evaluate(validation.message)
	if err != nil {
		return validation.fallback
	}
	text, _ := value.Value().(string)
	text = strings.TrimSpace(text)
	if text == "" || len(text) > celconfig.MaxEvaluatedMessageExpressionSizeBytes || strings.Contains(text, "\n") {
		return validation.fallback
	}
	return text
}

// ResolveName is part of [interpreter.Activation].
func (r *run) ResolveName(name string) (any, bool) {
	switch name {
	case admissioncel.ObjectVarName:
		return orNull(r.request.Object), true
	case admissioncel.OldObjectVarName:
		return orNull(r.request.OldObject), true
	case admissioncel.RequestVarName:
		return r.request.Attributes, true
	case admissioncel.NamespaceVarName:
		return orNull(r.namespace), true
	case admissioncel.ParamsVarName:
		return orNull(r.params), true
	case admissioncel.VariableVarName:
		return r.lazyVariables(), true
	}
	return nil, false
}

// Parent is part of [interpreter.Activation].
func (r *run) Parent() interpreter.Activation {
	return nil
}

func (r *run) lazyVariables() *lazy.MapValue {
	if r.variables != nil {
		return r.variables
	}
	r.variables = lazy.NewMapValue(variablesType)
	for _, variable := range r.program.variables {
		r.variables.Append(variable.name, func(*lazy.MapValue) ref.Val {
			value, err := r.spend(variable)
			if err != nil {
				return types.NewErr("composited variable %q fails to evaluate: %v", variable.name, err)
			}
			return value
		})
	}
	return r.variables
}

func orNull(object map[string]any) any {
	if object == nil {
		return nil
	}
	return object
}
