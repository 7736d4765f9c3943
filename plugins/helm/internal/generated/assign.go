package generated

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// A candidate is a stored value, with what its slot says about it.
type candidate struct {
	*Value
	slot     string
	file     string
	kind     string
	ordinal  int
	isParked bool
	isTaken  bool
}

// An identity is what a call and a stored value are compared by.
type identity struct {
	kind, file, items, home string
}

// An assignment works out which stored value belongs to each call. A slot only counts calls, so an edit
// to the values or the templates can give a call the slot of another.
type assignment struct {
	pass       *pass
	sources    map[string]string
	candidates []*candidate
	bySlot     map[string]*candidate
	chosen     map[*call]*candidate
	// hasStayed is set for the siblings of each call whose result is at its old home.
	hasStayed map[identity]bool
}

// assign moves each value to the slot of its call, and empties the slot of a call that needs a new one.
// It reports whether anything has moved. The calls that isSettled names keep what they have.
func (s *State) assign(last *pass, sources map[string]string, isSettled func(*call, *Value) bool) bool {
	a := newAssignment(s, last, sources)
	for _, call := range last.calls {
		if own := a.bySlot[call.slot]; own != nil && isSettled(call, own.Value) {
			a.choose(call, own)
		}
	}

	// The surest evidence comes first: a result that goes where it went before.
	a.inOrder(func(i identity) identity { return i }, isAtHome)
	a.ownFirst(func(i identity) identity { return identity{kind: i.kind, items: i.items, home: i.home} }, isAtHome)
	a.ownFirst(func(i identity) identity { return identity{kind: i.kind, home: i.home} }, isAtHome)

	// The text around a result may change, and it may reach a place that comes before its home.
	withoutHome := func(i identity) identity { return identity{kind: i.kind, file: i.file, items: i.items} }
	a.inOrder(withoutHome, reachesOldPlace)
	a.own(reachesOldPlace)
	a.ownFirst(func(i identity) identity { return identity{kind: i.kind, home: placeOf(i.home)} }, reachesOldPlace)

	// What is left has been renamed, or is new.
	withoutObject := func(i identity) identity {
		_, i.home = splitPlace(i.home)
		return i
	}
	a.inOrder(withoutObject, a.mayBeRenamed)
	a.ownFirst(withoutObject, a.mayBeRenamed)
	a.inOrder(withoutHome, a.mayBeRenamed)
	a.own(a.mayBeRenamed)
	a.ownFirst(func(i identity) identity {
		chart, _, _ := strings.Cut(i.file, "/templates/")
		return identity{kind: i.kind, file: chart, items: i.items}
	}, a.isFromRenamedTemplate)
	return a.carryOut(s)
}

func newAssignment(state *State, last *pass, sources map[string]string) *assignment {
	a := &assignment{pass: last, sources: sources, bySlot: map[string]*candidate{}, chosen: map[*call]*candidate{}, hasStayed: map[identity]bool{}}
	for slot, value := range state.Values {
		if value.isFresh {
			continue
		}
		stored := &candidate{Value: value, slot: slot, kind: value.Function + " " + value.Arguments, isParked: true}
		if file, rest, isOfFile := strings.Cut(slot, " "+stored.kind+" "); isOfFile {
			stored.file = file
			rest, _, stored.isParked = strings.Cut(rest, " ")
			stored.ordinal, _ = strconv.Atoi(rest)
		}
		a.candidates = append(a.candidates, stored)
		a.bySlot[slot] = stored
	}
	slices.SortFunc(a.candidates, func(x, y *candidate) int {
		return cmp.Or(cmp.Compare(x.ordinal, y.ordinal), cmp.Compare(x.slot, y.slot))
	})
	return a
}

func siblingsOf(call *call) identity {
	return identity{kind: call.kind, file: call.file, items: keyOf(firm(call.items))}
}

func (a *assignment) choose(call *call, stored *candidate) {
	a.chosen[call], stored.isTaken = stored, true
	if isAtHome(call, stored) {
		a.hasStayed[siblingsOf(call)] = true
	}
}

// A test says whether a value may be that of a call.
type test func(*call, *candidate) bool

// own lets each call keep the value in its slot if that passes the test.
func (a *assignment) own(passes test) {
	for _, call := range a.pass.calls {
		if stored := a.bySlot[call.slot]; a.chosen[call] == nil && stored != nil && !stored.isTaken && passes(call, stored) && fits(call, stored) {
			a.choose(call, stored)
		}
	}
}

// pair gives each call the first value that has the same part of its identity, and passes the test.
func (a *assignment) pair(part func(identity) identity, passes test) {
	byPart := map[identity][]*candidate{}
	for _, stored := range a.candidates {
		if !stored.isTaken {
			key := part(stored.identity())
			byPart[key] = append(byPart[key], stored)
		}
	}
	for _, call := range a.pass.calls {
		if a.chosen[call] != nil || len(byPart) == 0 {
			continue
		}
		for _, stored := range byPart[part(call.identity())] {
			if !stored.isTaken && passes(call, stored) && fits(call, stored) {
				a.choose(call, stored)
				break
			}
		}
	}
}

// inOrder pairs the calls of a loop's item with its values in the order in which they were made.
func (a *assignment) inOrder(part func(identity) identity, passes test) {
	a.pair(part, func(call *call, stored *candidate) bool { return len(call.items) > 0 && passes(call, stored) })
}

// ownFirst pairs calls that have a home, and prefers the value in a call's slot to its equals.
func (a *assignment) ownFirst(part func(identity) identity, passes test) {
	a.own(func(call *call, stored *candidate) bool {
		return part(call.identity()) == part(stored.identity()) && passes(call, stored)
	})
	a.pair(part, func(call *call, stored *candidate) bool { return call.home != "" && passes(call, stored) })
}

func (c *call) identity() identity {
	return identity{kind: c.kind, file: c.file, items: keyOf(c.items), home: c.home}
}

func (c *candidate) identity() identity {
	return identity{kind: c.kind, file: c.file, items: keyOf(c.Items), home: c.Home}
}

func isAtHome(call *call, stored *candidate) bool {
	return call.home != "" && call.home == stored.Home
}

func reachesOldPlace(call *call, stored *candidate) bool {
	return stored.Home != "" && slices.Contains(call.places, placeOf(stored.Home))
}

// fits reports whether a value may have been made for the items of this call. A new account must not
// get the password of one that has left.
func fits(call *call, stored *candidate) bool {
	label := call.label
	if isAtHome(call, stored) {
		label = ""
	}
	switch {
	case !stored.IsExamined:
		// Its items are unknown, but a place that is named after an item speaks for it.
		return reachesOldPlace(call, stored) || stored.Home == "" || !slices.ContainsFunc(firm(call.items), func(item Item) bool {
			name := item.texts["name"]
			return name != "" && strings.Contains(placeOf(call.home), name) && !strings.Contains(placeOf(stored.Home), name)
		})
	case isAtHome(call, stored) && (call.isShared || stored.IsShared):
		return true
	case len(call.items) == len(stored.Items):
		return slices.EqualFunc(call.items, stored.Items, func(item, old Item) bool { return item.mayBe(old, label) })
	}
	// A new chart has added or removed a loop.
	items, old := firm(call.items), firm(stored.Items)
	inCommon := 0
	for _, item := range items {
		if slices.ContainsFunc(old, func(each Item) bool { return item.mayBe(each, label) }) {
			inCommon++
		}
	}
	return inCommon >= min(len(items), len(old)) && (reachesOldPlace(call, stored) || len(items) == len(old))
}

// mayBeRenamed reports whether a value may follow its call to a new place. It does if all the results of
// such calls have moved, as when their object is renamed. If others stay where they are, one feature has
// more likely been turned off and another on.
func (a *assignment) mayBeRenamed(call *call, stored *candidate) bool {
	if call.home == "" || stored.Home == "" || call.isPerRevision {
		return !stored.isParked || len(call.items) > 0
	}
	from, to := placeOf(stored.Home), placeOf(call.home)
	_, oldPath := splitPlace(from)
	_, newPath := splitPlace(to)
	switch {
	case stored.IsPerRevision && mayBeTransient(from):
		// Anyone who could read a Pod has seen it.
		return false
	case stored.isParked && len(firm(call.items)) == 0:
		return false
	case isInJobOrPod(from) && isInJobOrPod(to) && oldPath == newPath:
		// A Job is often named after the revision.
		return true
	}
	return !a.hasStayed[siblingsOf(call)] || isRenamedIn(a.sources[call.file], from, to)
}

func mayBeTransient(place string) bool {
	_, path := splitPlace(place)
	return podMetadata.MatchString(path) || (isInJobOrPod(place) && strings.HasSuffix(path, "metadata.name"))
}

// isRenamedIn reports whether a template spells out what is new in a place, and no longer what is gone.
func isRenamedIn(source, from, to string) bool {
	texts, quoted := literalsOf(source)
	literal := strings.Join(slices.Concat(texts, quoted), " ")
	isNotInKey := func(c rune) bool { return c != '-' && isNotInName(c) }
	for _, isBreak := range []func(rune) bool{isNotInName, isNotInKey} {
		words, old, current := strings.FieldsFunc(literal, isBreak), strings.FieldsFunc(from, isBreak), strings.FieldsFunc(to, isBreak)
		lacksOne := func(these, those []string) bool {
			return slices.ContainsFunc(these, func(word string) bool { return !slices.Contains(those, word) && !slices.Contains(words, word) })
		}
		gainsOne := slices.ContainsFunc(current, func(word string) bool { return !slices.Contains(old, word) })
		if gainsOne && lacksOne(old, current) && !lacksOne(current, old) {
			return true
		}
	}
	return false
}

// isFromRenamedTemplate reports whether a value's template is gone, and its item, its object or its
// key is that of the call.
func (a *assignment) isFromRenamedTemplate(call *call, stored *candidate) bool {
	oldPrefix, oldPath := splitPlace(placeOf(stored.Home))
	newPrefix, newPath := splitPlace(placeOf(call.home))
	isAlike := len(firm(call.items)) > 0 || oldPrefix == newPrefix || oldPath == newPath
	isOfSameChart := strings.HasPrefix(stored.file, call.file[:max(strings.LastIndex(call.file, "/templates/"), 0)]+"/templates/")
	return !a.pass.files[stored.file] && isOfSameChart && isAlike && a.mayBeRenamed(call, stored)
}

func (a *assignment) carryOut(state *State) (hasMoved bool) {
	for _, stored := range a.candidates {
		asker := a.pass.bySlot[stored.slot]
		if a.chosen[asker] == stored || (asker == nil && !stored.isTaken) {
			continue
		}
		hasMoved = true
		delete(state.Values, stored.slot)
		if !stored.isTaken {
			// No call has this slot, but the value is found there if its home or its item comes back.
			state.Values[stored.slot+" parked "+digest(fmt.Sprint(stored.identity(), stored.Result))] = stored.Value
		}
	}
	for call, stored := range a.chosen {
		state.Values[call.slot] = stored.Value
	}
	return hasMoved
}
