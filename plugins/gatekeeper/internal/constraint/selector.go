package constraint

import (
	"fmt"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
)

// A Selector is a label selector. A nil one matches everything. It is not metav1's, whose package would
// add several codecs to the module.
type Selector struct {
	MatchLabels      map[string]string
	MatchExpressions []struct {
		Key      string
		Operator string
		Values   []string
	}

	compiled labels.Selector
}

var operators = map[string]selection.Operator{
	"In":           selection.In,
	"NotIn":        selection.NotIn,
	"Exists":       selection.Exists,
	"DoesNotExist": selection.DoesNotExist,
}

// check must be called before Matches.
func (s *Selector) check() error {
	if s == nil {
		return nil
	}
	compiled, err := labels.ValidatedSelectorFromSet(s.MatchLabels)
	if err != nil {
		return err
	}
	for _, expression := range s.MatchExpressions {
		operator, isKnown := operators[expression.Operator]
		if !isKnown {
			return fmt.Errorf("the operator %q is not In, NotIn, Exists or DoesNotExist", expression.Operator)
		}
		requirement, err := labels.NewRequirement(expression.Key, operator, expression.Values)
		if err != nil {
			return err
		}
		compiled = compiled.Add(*requirement)
	}
	s.compiled = compiled
	return nil
}

// Matches says whether the labels fit.
func (s *Selector) Matches(set map[string]string) bool {
	return s == nil || s.compiled.Matches(labels.Set(set))
}
