package template

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/topdown"
)

// Templates often have the same helper rules, such as one that collects a Pod's containers. A rule that depends on nothing
// but the review has one value for all constraints, so it is evaluated once for a request.

var reviewRoot = ast.MustParseRef("input.review")

// A digest stands for the code of a rule and of all that it uses, whatever its package.
type digest [sha256.Size]byte

// A sharedRule is one whose value other constraints can use.
type sharedRule struct {
	path ast.Ref
	code digest
}

// SharedValues has the values of the shared rules for one input.review. A nil value is undefined. If the map itself is nil,
// nothing is shared.
type SharedValues map[digest]*ast.Term

// findSharedRules takes the path of the template's own package.
func (t *Template) findSharedRules(own ast.Ref) {
	for _, module := range t.compiler.Modules {
		for _, rule := range module.Rules {
			path := rule.Ref()
			isKnown := slices.ContainsFunc(t.shared, func(other sharedRule) bool { return other.path.Equal(path) })
			if isKnown || len(rule.Head.Args) > 0 || len(rule.Head.Ref()) > 1 {
				continue
			}
			var code strings.Builder
			if t.writeCode(&code, path, own, map[*ast.Rule]bool{}) {
				t.shared = append(t.shared, sharedRule{path, sha256.Sum256([]byte(code.String()))})
			}
		}
	}
}

// writeCode writes the rules at path and those that they use. It reports whether they depend on the review alone.
func (t *Template) writeCode(code *strings.Builder, path, own ast.Ref, seen map[*ast.Rule]bool) bool {
	rules := t.compiler.GetRules(path.GroundPrefix())
	isPure := len(rules) > 0
	for _, rule := range rules {
		if seen[rule] {
			continue
		}
		seen[rule] = true
		fmt.Fprintln(code, withPlainNames(rule, own))
		ast.WalkRefs(rule, func(ref ast.Ref) bool {
			switch {
			case !isPure:
			case ref.HasPrefix(ast.InputRootRef):
				isPure = ref.HasPrefix(reviewRoot)
			case ref.HasPrefix(ast.DefaultRootRef):
				isPure = t.writeCode(code, ref, own, seen)
			default:
				builtin := ast.BuiltinMap[ref.String()]
				isPure = builtin == nil || !builtin.Nondeterministic
			}
			return false
		})
	}
	return isPure
}

// withPlainNames returns the rule's path and text, without the name of the template's package, and with the compiler's
// variables numbered from the start of the rule.
func withPlainNames(rule *ast.Rule, own ast.Ref) string {
	outside := func(ref ast.Ref) (ast.Value, error) {
		if ref.HasPrefix(own) {
			return ast.Ref{ast.VarTerm("__own__")}.Concat(ref[len(own):]), nil
		}
		return ref, nil
	}
	numbers := map[ast.Var]int{}
	numbered := func(name ast.Var) (ast.Value, error) {
		if !name.IsGenerated() && !name.IsWildcard() {
			return name, nil
		}
		if numbers[name] == 0 {
			numbers[name] = len(numbers) + 1
		}
		return ast.Var(fmt.Sprintf("__%d__", numbers[name])), nil
	}
	// Neither function fails.
	renamed, _ := ast.TransformRefs(rule.Copy(), outside)
	renamed, _ = ast.TransformVars(renamed, numbered)
	path, _ := outside(rule.Ref())
	return fmt.Sprint(path, " ", renamed)
}

// A sharingCache is OPA's cache of the values of rules for one query, but keeps those of shared rules elsewhere.
type sharingCache struct {
	topdown.VirtualCache
	rules  []sharedRule
	values SharedValues
	// depth counts the `with` modifiers in force, under which a rule has another value.
	depth int
}

func (c *sharingCache) codeOf(ref ast.Ref) (digest, bool) {
	if c.depth == 0 && c.values != nil {
		for _, rule := range c.rules {
			if rule.path.Equal(ref) {
				return rule.code, true
			}
		}
	}
	return digest{}, false
}

func (c *sharingCache) Push() {
	c.depth++
	c.VirtualCache.Push()
}

func (c *sharingCache) Pop() {
	c.depth--
	c.VirtualCache.Pop()
}

func (c *sharingCache) Get(ref ast.Ref) (value *ast.Term, isUndefined bool) {
	code, isShared := c.codeOf(ref)
	if !isShared {
		return c.VirtualCache.Get(ref)
	}
	value, isKnown := c.values[code]
	return value, isKnown && value == nil
}

func (c *sharingCache) Put(ref ast.Ref, value *ast.Term) {
	if code, isShared := c.codeOf(ref); isShared {
		c.values[code] = value
	} else {
		c.VirtualCache.Put(ref, value)
	}
}
