// Package validation compiles and runs the CEL of a ValidatingAdmissionPolicy or of a ConstraintTemplate, with
// Kubernetes' own compiler and libraries.
package validation

import (
	"errors"
	"strconv"
	"strings"

	"github.com/google/cel-go/cel"
	admissioncel "k8s.io/apiserver/pkg/admission/plugin/cel"
	"k8s.io/apiserver/pkg/cel/environment"

	"oarlock.dev/plugins/internal/document"
)

// Spec is the part of a ValidatingAdmissionPolicy's spec that holds CEL.
type Spec struct {
	FailurePolicy   string
	Variables       []Named
	MatchConditions []Named
	Validations     []struct {
		Expression        string
		Message           string
		MessageExpression string
		// Reason chooses the API server's status code. A webhook's denial is always Forbidden.
		Reason string
	}
	AuditAnnotations []struct{ Key, ValueExpression string }
}

// Named is a variable or a match condition.
type Named struct{ Name, Expression string }

// Options say what the expressions can refer to.
type Options struct {
	HasParams bool
	// Variables come before those of the Spec.
	Variables []Named
}

// A Program is a compiled Spec.
type Program struct {
	// IgnoresFailures says that the failurePolicy is Ignore.
	IgnoresFailures bool
	// ReadsNamespace says that an expression may refer to namespaceObject.
	ReadsNamespace bool

	variables   []*expression
	conditions  []*expression
	validations []check
	annotations []*expression
}

// A check is one compiled validation.
type check struct {
	condition *expression
	// message is nil unless there is a messageExpression. If that gives no usable text, fallback is used.
	message  *expression
	fallback string
}

// An expression is what Kubernetes' compiler takes, with the result.
type expression struct {
	name    string
	text    string
	types   []*cel.Type
	program cel.Program
}

func (e *expression) GetName() string          { return e.name }
func (e *expression) GetExpression() string    { return e.text }
func (e *expression) ReturnTypes() []*cel.Type { return e.types }

// A compiler collects the faults of one Spec, which is at path in source.
type compiler struct {
	kubernetes   *admissioncel.CompositedCompiler
	declarations admissioncel.OptionalVariableDeclarations
	source       *document.Document
	path         []string
	program      *Program
	faults       []error
}

// Compile fails with the file and the line of each fault. path leads to the spec in source.
func Compile(source *document.Document, path []string, spec Spec, options Options) (*Program, error) {
	kubernetes, err := admissioncel.NewCompositedCompiler(environment.MustBaseEnvSet(environment.DefaultCompatibilityVersion()))
	if err != nil {
		return nil, err
	}
	program := &Program{IgnoresFailures: spec.FailurePolicy == "Ignore"}
	c := &compiler{kubernetes: kubernetes, source: source, path: path, program: program}
	c.declarations.HasParams = options.HasParams
	if !program.IgnoresFailures && spec.FailurePolicy != "" && spec.FailurePolicy != "Fail" {
		c.fail([]string{"failurePolicy"}, "its failurePolicy is neither Fail nor Ignore")
	}
	if len(spec.Validations) == 0 && len(spec.AuditAnnotations) == 0 {
		c.fail(nil, "it has no validations")
	}

	for _, variable := range options.Variables {
		c.addVariable(variable, nil)
	}
	// The conditions come before the spec's variables, which they may not use.
	for index, condition := range spec.MatchConditions {
		program.conditions = append(program.conditions, c.compile(condition, at("matchConditions", index, "expression"), cel.BoolType))
	}
	for index, variable := range spec.Variables {
		c.addVariable(variable, at("variables", index, "expression"))
	}
	for index, validation := range spec.Validations {
		compiled := check{
			condition: c.compile(Named{Expression: validation.Expression}, at("validations", index, "expression"), cel.BoolType),
			fallback:  strings.TrimSpace(validation.Message),
		}
		if compiled.fallback == "" {
			compiled.fallback = "failed expression: " + strings.TrimSpace(validation.Expression)
		}
		if validation.MessageExpression != "" {
			compiled.message = c.compile(Named{Expression: validation.MessageExpression}, at("validations", index, "messageExpression"), cel.StringType)
		}
		program.validations = append(program.validations, compiled)
	}
	for index, annotation := range spec.AuditAnnotations {
		named := Named{Name: annotation.Key, Expression: annotation.ValueExpression}
		program.annotations = append(program.annotations, c.compile(named, at("auditAnnotations", index, "valueExpression"), cel.StringType, cel.NullType))
	}
	return program, errors.Join(c.faults...)
}

func at(list string, index int, field string) []string {
	return []string{list, strconv.Itoa(index), field}
}

func (c *compiler) addVariable(variable Named, place []string) {
	compiled := &expression{name: variable.Name, text: variable.Expression, types: []*cel.Type{cel.AnyType, cel.DynType}}
	for _, earlier := range c.program.variables {
		if earlier.name == variable.Name {
			c.fail(place, "it has two variables named "+variable.Name)
		}
	}
	c.keep(compiled, c.kubernetes.CompileAndStoreVariable(compiled, c.declarations, environment.StoredExpressions), place)
	c.program.variables = append(c.program.variables, compiled)
}

func (c *compiler) compile(named Named, place []string, types ...*cel.Type) *expression {
	compiled := &expression{name: named.Name, text: named.Expression, types: types}
	c.keep(compiled, c.kubernetes.CompileCELExpression(compiled, c.declarations, environment.StoredExpressions), place)
	return compiled
}

// keep takes the result of compiling the expression at place.
func (c *compiler) keep(compiled *expression, result admissioncel.CompilationResult, place []string) {
	compiled.program = result.Program
	c.program.ReadsNamespace = c.program.ReadsNamespace || strings.Contains(compiled.text, admissioncel.NamespaceVarName)
	switch {
	case result.Error == nil:
	case strings.Contains(result.Error.Detail, "undeclared reference to '"+admissioncel.AuthorizerVarName):
		c.fail(place, "it uses authorizer, which only the API server can answer; leave this policy with the API server")
	default:
		// Later lines of the error repeat the expression.
		cause, _, _ := strings.Cut(result.Error.Detail, "\n")
		c.fail(place, strings.Replace(cause, "ERROR: <input>:", "at ", 1))
	}
}

func (c *compiler) fail(place []string, cause string) {
	c.faults = append(c.faults, c.source.Fault(document.Below(c.path, place...), "%s", cause))
}
