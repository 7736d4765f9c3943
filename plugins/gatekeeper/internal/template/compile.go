package template

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"

	"oarlock.dev/plugins/internal/document"
)

// resultVariable has a name that no rule would give a variable of its own.
const resultVariable ast.Var = "__oarlock_violation__"

var (
	messageKey    = ast.StringTerm("msg")
	inventoryRoot = ast.MustParseRef("data.inventory")
	libraryRoot   = ast.MustParseRef("data.lib")
	// needNetwork are the functions that Gatekeeper has and a plugin cannot.
	needNetwork = []string{"http.send", "net.lookup_ip_addr", "external_data"}
	// needTime are the functions that look at the time, which for a token or a certificate is to check its expiry.
	needTime = []string{"time.now_ns", "io.jwt.decode_verify", "crypto.x509.parse_and_verify_certificates", "crypto.x509.parse_and_verify_certificates_with_options"}
)

// compile gives the template a compiler of its own, so that two templates can have libraries of the
// same name. path leads to the map that holds the code.
func (t *Template) compile(code code, path []string) error {
	options := ast.ParserOptions{RegoVersion: ast.RegoV0}
	switch code.Version {
	case "", "v0":
	case "v1":
		options.RegoVersion = ast.RegoV1
	default:
		return t.Source.Fault(document.Below(path, "version"), "the Rego version %q is neither v0 nor v1", code.Version)
	}

	// Each module's name is its path in the document, from which a fault finds its line.
	mainName := strings.Join(document.Below(path, "rego"), "/")
	sources := map[string]string{mainName: code.Rego}
	for index, library := range code.Libs {
		sources[strings.Join(document.Below(path, "libs", strconv.Itoa(index)), "/")] = library
	}
	modules := map[string]*ast.Module{}
	for name, text := range sources {
		module, err := ast.ParseModuleWithOpts(name, text, options)
		if err != nil {
			return t.located(err, name)
		}
		if name != mainName && !module.Package.Path.HasPrefix(libraryRoot) {
			return t.faultAt(module.Package.Location, "the package of a library must begin with lib")
		}
		if err := t.checkFunctions(module); err != nil {
			return err
		}
		modules[name] = module
		t.ReadsNamespace = t.ReadsNamespace || strings.Contains(text, "namespaceObject")
	}

	main := modules[mainName]
	isViolation := func(rule *ast.Rule) bool { return rule.Head.Ref()[0].Equal(ast.VarTerm("violation")) }
	if !slices.ContainsFunc(main.Rules, isViolation) {
		return t.faultAt(main.Package.Location, "it has no rule named violation")
	}
	t.compiler = ast.NewCompiler().WithDefaultRegoVersion(options.RegoVersion)
	t.compiler.Compile(modules)
	if t.compiler.Failed() {
		return t.located(t.compiler.Errors, mainName)
	}
	if err := t.checkData(main.Package.Path); err != nil {
		return err
	}

	violation := main.Package.Path.Append(ast.StringTerm("violation")).Append(ast.NewTerm(resultVariable))
	t.queryCompiler = t.compiler.QueryCompiler()
	query, err := t.queryCompiler.Compile(ast.NewBody(ast.NewExpr(ast.NewTerm(violation))))
	if err != nil {
		return t.faultAt(main.Package.Location, fmt.Sprintf("violation must be a set: %v", err))
	}
	t.query, t.shortQuery = query, query
	if rules := t.compiler.GetRules(violation[:len(violation)-1]); len(rules) == 1 {
		t.useBodyOf(rules[0])
	}
	t.findSharedRules(main.Package.Path)
	return nil
}

// useBodyOf makes the body of the only rule of violation the short query. That spares OPA finding the rule, and building and
// caching its set.
func (t *Template) useBodyOf(rule *ast.Rule) {
	if rule.Head.RuleKind() != ast.MultiValue || len(rule.Head.Ref()) > 1 {
		return
	}
	result := ast.Equality.Expr(ast.NewTerm(resultVariable), rule.Head.Key)
	result.Index = len(rule.Body)
	// The compiler knows comprehensions by their addresses, so the expressions must not be copied.
	t.shortQuery = append(slices.Clone(rule.Body), result)
}

// checkFunctions refuses those that need a network, and notes those that need the time.
func (t *Template) checkFunctions(module *ast.Module) (err error) {
	ast.WalkRefs(module, func(ref ast.Ref) bool {
		name := ref.String()
		t.ReadsTime = t.ReadsTime || slices.Contains(needTime, name)
		if err == nil && slices.Contains(needNetwork, name) {
			err = t.faultAt(ref[0].Location, name+" needs a network, which a plugin does not have")
		}
		return false
	})
	return err
}

// checkData notes whether the Rego reads the inventory. Any other data would be undefined, and the rule
// that reads it would never deny.
func (t *Template) checkData(own ast.Ref) (err error) {
	for _, module := range t.compiler.Modules {
		for _, rule := range module.Rules {
			ast.WalkRefs(rule, func(ref ast.Ref) bool {
				if err != nil || !ref.HasPrefix(ast.DefaultRootRef) {
					return false
				}
				if ref.HasPrefix(inventoryRoot) {
					t.noteKind(ref)
				} else if !ref.HasPrefix(own) && !ref.HasPrefix(libraryRoot) {
					cause := fmt.Sprintf("it reads %v, but there is only data.inventory and data.lib", ref.GroundPrefix())
					err = t.faultAt(rule.Location, cause)
				}
				return false
			})
		}
	}
	return err
}

// noteKind notes which kind a path into the inventory is for, so that no other is read for it.
func (t *Template) noteKind(ref ast.Ref) {
	// The paths are data.inventory.cluster[apiVersion][kind] and data.inventory.namespace[name][apiVersion][kind].
	for scope, place := range map[string]int{"cluster": 4, "namespace": 5} {
		if len(ref) <= place || !ref[2].Equal(ast.StringTerm(scope)) {
			continue
		}
		if kind, isNamed := ref[place].Value.(ast.String); isNamed {
			t.NamedKinds = append(t.NamedKinds, string(kind))
			return
		}
	}
	t.ReadsAnyKind = true
}

// located gives OPA's errors the file and the line. module is for those that name no place.
func (t *Template) located(err error, module string) error {
	all, isList := errors.AsType[ast.Errors](err)
	if !isList {
		return t.faultAt(&ast.Location{File: module, Row: 1}, err.Error())
	}
	var faults []error
	for _, fault := range all {
		place := fault.Location
		if place == nil {
			place = &ast.Location{File: module, Row: 1}
		}
		faults = append(faults, t.faultAt(place, fault.Code+": "+fault.Message))
	}
	return errors.Join(faults...)
}

func (t *Template) faultAt(place *ast.Location, cause string) error {
	line, isLiteral := t.Source.TextLine(strings.Split(place.File, "/")...)
	if isLiteral {
		return t.Source.FaultAt(line+max(place.Row, 1)-1, cause)
	}
	return t.Source.FaultAt(line, fmt.Sprintf("line %d of its Rego: %s", place.Row, cause))
}
