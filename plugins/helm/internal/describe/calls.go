package describe

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"text/template/parse"

	helmchart "helm.sh/helm/v4/pkg/chart/v2"
	"oarlock.dev/plugins/helm/internal/object"
	"oarlock.dev/plugins/helm/internal/render"
	"oarlock.dev/sdk"
)

// A call is one use of a template function.
type call struct {
	function  string
	arguments []parse.Node
	// location is the template file and the line.
	location string
}

// literal returns an argument that is written as a string.
func (c call) literal(index int) (text string, isLiteral bool) {
	if index < len(c.arguments) {
		if node, is := c.arguments[index].(*parse.StringNode); is {
			return node.Text, true
		}
	}
	return "", false
}

// reachableCalls returns the calls in the templates that a render can get to. A library chart has many
// that its user never includes, and those should be granted nothing.
func reachableCalls(chart *helmchart.Chart) ([]call, error) {
	walker := walker{definitions: map[string][]*parse.Tree{}, visited: map[string]bool{}}
	var files []string
	for _, each := range render.WithSubcharts(chart) {
		for _, file := range each.Templates {
			name := path.Join(each.ChartFullPath(), file.Name)
			trees := map[string]*parse.Tree{}
			parser := parse.New(name)
			parser.Mode = parse.SkipFuncCheck
			if _, err := parser.Parse(string(file.Data), "", "", trees); err != nil {
				return nil, err
			}
			for defined, tree := range trees {
				walker.definitions[defined] = append(walker.definitions[defined], tree)
			}
			if !render.IsPartial(name) {
				files = append(files, name)
			}
		}
	}
	for _, name := range files {
		walker.visit(name)
	}
	return walker.calls, nil
}

type walker struct {
	// definitions has several trees for a name that several subcharts define.
	definitions map[string][]*parse.Tree
	visited     map[string]bool
	calls       []call
}

func (w *walker) visit(name string) {
	if !w.visited[name] {
		w.visited[name] = true
		for _, tree := range w.definitions[name] {
			w.walk(tree, tree.Root)
		}
	}
}

func (w *walker) walk(tree *parse.Tree, nodes ...parse.Node) {
	for _, node := range nodes {
		switch node := node.(type) {
		case *parse.ListNode:
			if node != nil {
				w.walk(tree, node.Nodes...)
			}
		case *parse.PipeNode:
			if node != nil {
				for _, command := range node.Cmds {
					w.walkCommand(tree, command)
				}
			}
		case *parse.ActionNode:
			w.walk(tree, node.Pipe)
		case *parse.ChainNode:
			w.walk(tree, node.Node)
		case *parse.IfNode:
			w.walk(tree, node.Pipe, node.List, node.ElseList)
		case *parse.RangeNode:
			w.walk(tree, node.Pipe, node.List, node.ElseList)
		case *parse.WithNode:
			w.walk(tree, node.Pipe, node.List, node.ElseList)
		case *parse.TemplateNode:
			w.walk(tree, node.Pipe)
			w.visit(node.Name)
		case *parse.IdentifierNode:
			// A function that is an argument, as `now` often is, is called with no arguments.
			w.calls = append(w.calls, call{function: node.Ident})
		}
	}
}

func (w *walker) walkCommand(tree *parse.Tree, command *parse.CommandNode) {
	function, isCall := command.Args[0].(*parse.IdentifierNode)
	if !isCall {
		w.walk(tree, command.Args...)
		return
	}
	w.walk(tree, command.Args[1:]...)

	found := call{function: function.Ident, arguments: command.Args[1:]}
	switch found.function {
	case "lookup":
		found.location, _ = tree.ErrorContext(command)
	case "include":
		w.visitIncluded(found)
	}
	w.calls = append(w.calls, found)
}

func (w *walker) visitIncluded(include call) {
	if name, isLiteral := include.literal(0); isLiteral {
		w.visit(name)
		return
	}
	// A name made from .Template.BasePath is that of a file, and every file is visited. Any other
	// computed name may be that of any definition.
	if len(include.arguments) == 0 || !strings.Contains(include.arguments[0].String(), ".BasePath") {
		for _, name := range slices.Sorted(maps.Keys(w.definitions)) {
			w.visit(name)
		}
	}
}

// readsOf returns a rule for what the chart looks up. A namespace that it computes is taken to be the
// release's.
func readsOf(calls []call) ([]oarlock.Rule, error) {
	reads := ruleSet{}
	for _, call := range calls {
		if call.function != "lookup" {
			continue
		}
		kind, _ := call.literal(1)
		apiVersion, isLiteral := call.literal(0)
		if !isLiteral {
			apiVersion = object.BuiltInVersion(kind)
		}
		if apiVersion == "" || kind == "" {
			return nil, fmt.Errorf("%s: this `lookup` computes its kind, so the access that it needs is unknown; list it under `reads` in %s",
				call.location, render.SettingsFile)
		}

		namespace, isLiteral := call.literal(2)
		if !isLiteral {
			namespace = ownNamespace
		} else if namespace == "" {
			namespace = "*"
		}
		name, _ := call.literal(3)
		if name == "" {
			name = anyName
		}
		reads.add(apiVersion, kind, namespace, name)
	}
	return reads.rules(), nil
}
