package generated

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"text/template"

	"oarlock.dev/plugins/helm/internal/object"
)

// An Item is what a loop was at when a call was made, such as one account of a list.
type Item struct {
	// Names has a digest of each field that tells the item from others. A plain string, and the key of
	// a map, count as the field "name".
	Names map[string]string `json:"names,omitempty"`
	// IsLoose is set if the names may change while the item stays the same. That is so for a counter,
	// a name that the chart makes up, and the fields of an item that has none of the [namingFields].
	IsLoose bool `json:"loose,omitempty"`

	// texts has the names themselves, for an item of this render.
	texts map[string]string
}

var namingFields = strings.Fields("name username userName user login account email id")

// A loop is one run of a `range`.
type loop struct {
	// keys are in the order of the loop if it is over a map.
	keys   []string
	length int
	// started is how many items the loop has begun, and element is the last of them.
	started int
	element any
	named   *Item
	// calls counts those of each kind that the loop has made.
	calls map[string]int
}

// loopFunctions returns the functions that [markLoops] calls.
func (r *recorder) loopFunctions() template.FuncMap {
	return template.FuncMap{
		"oarlockLoop": func(collection any) any {
			r.file().loops = append(r.file().loops, newLoop(collection))
			return collection
		},
		"oarlockItem": func(element any) string {
			loop := r.file().loops[len(r.file().loops)-1]
			loop.started, loop.element, loop.named = loop.started+1, element, nil
			return ""
		},
		"oarlockEndLoop": func() string {
			r.file().loops = r.file().loops[:len(r.file().loops)-1]
			return ""
		},
		"oarlockMark": markLoops,
	}
}

func newLoop(collection any) *loop {
	made := &loop{calls: map[string]int{}}
	switch value := reflect.ValueOf(collection); value.Kind() {
	case reflect.Map:
		for _, key := range value.MapKeys() {
			made.keys = append(made.keys, fmt.Sprint(key))
		}
		slices.Sort(made.keys)
		made.length = value.Len()
	case reflect.Slice:
		made.length = value.Len()
	}
	return made
}

func (l *loop) item(namer *namer) Item {
	if l.named == nil {
		element := l.element
		if l.started <= len(l.keys) {
			element = l.keys[l.started-1]
		}
		l.named = new(namer.itemOf(element))
	}
	return *l.named
}

// A namer says what tells the items of a release's loops apart.
type namer struct {
	// given has the words of the release's values, and literal the strings in the templates.
	given   map[string]bool
	literal map[string]bool
	// own has what a chart builds the names of its objects from.
	own []string
}

func newNamer(chart *markedChart, release string, values map[string]any) *namer {
	made := &namer{given: map[string]bool{}, literal: map[string]bool{}, own: []string{release, chart.name}}
	made.addGiven(values)
	for _, source := range chart.sources {
		_, quoted := literalsOf(source)
		for _, text := range quoted {
			made.literal[text] = true
		}
	}
	return made
}

func (n *namer) addGiven(value any) {
	switch value := value.(type) {
	case string:
		for word := range strings.FieldsFuncSeq(value, func(c rune) bool { return strings.ContainsRune(",; \n", c) }) {
			n.given[word] = true
		}
	case []any:
		for _, inner := range value {
			n.addGiven(inner)
		}
	case map[string]any:
		for key, inner := range value {
			n.given[key] = true
			if text, isText := inner.(string); isText && strings.HasSuffix(key, "nameOverride") {
				n.own = append(n.own, text)
			} else {
				n.addGiven(inner)
			}
		}
	}
}

// isMadeUp reports whether a name comes from the chart, which may give the same thing another.
func (n *namer) isMadeUp(name string) bool {
	isOwn := slices.ContainsFunc(n.own, func(own string) bool {
		return own != "" && strings.Contains("-"+name+"-", "-"+own+"-")
	})
	return !n.given[name] && (isOwn || n.literal[name])
}

func (n *namer) itemOf(element any) Item {
	switch element := element.(type) {
	case int, int64:
		return newItem(map[string]string{"name": fmt.Sprint(element)}, true)
	case float64:
		return newItem(map[string]string{"name": fmt.Sprint(element)}, false)
	case string:
		if strings.Contains(element, "\n") || strings.Contains(element, "{{") {
			// It is a text to render, which may be edited at will.
			return newItem(map[string]string{"name": element}, true)
		}
		// A string such as "ann:admin" is a record.
		if parts := strings.FieldsFunc(element, func(c rune) bool { return c == ':' || c == '=' }); len(parts) > 1 {
			return newItem(textFieldsOf(parts), true)
		}
		return newItem(map[string]string{"name": element}, n.isMadeUp(element))
	}

	fields := textFieldsOf(element)
	if manifest, _ := element.(map[string]any); fields["name"] == "" && object.Object(manifest).Name() != "" {
		fields["name"] = object.Object(manifest).Name()
	}
	names := map[string]string{}
	for _, field := range namingFields {
		if name := fields[field]; name != "" && !n.isMadeUp(name) && !strings.Contains(name, "{{") {
			names[field] = name
		}
	}
	if len(names) > 0 {
		return newItem(names, false)
	}
	return newItem(fields, true)
}

// textFieldsOf returns the strings of a map or a list, and a number that names it.
func textFieldsOf(record any) map[string]string {
	fields := map[string]string{}
	add := func(field string, value reflect.Value) {
		_, isNumber := value.Interface().(float64)
		if _, isText := value.Interface().(string); isText || (isNumber && slices.Contains(namingFields, field)) {
			fields[field] = fmt.Sprint(value.Interface())
		}
	}
	switch value := reflect.ValueOf(record); value.Kind() {
	case reflect.Map:
		for key, inner := range value.Seq2() {
			add(fmt.Sprint(key), inner)
		}
	case reflect.Slice:
		for index := range value.Len() {
			add(strconv.Itoa(index), value.Index(index))
		}
	}
	return fields
}

func newItem(texts map[string]string, isLoose bool) Item {
	item := Item{Names: map[string]string{}, IsLoose: isLoose, texts: texts}
	for field, text := range texts {
		item.Names[field] = digest(text)
	}
	return item
}

// mayBe reports whether this item of a render may be the stored one. label is the text that leads to
// the call's result if the result has moved, and is otherwise empty.
func (i Item) mayBe(stored Item, label string) bool {
	agreeing, differing, showsNewName := 0, 0, false
	for field, name := range i.Names {
		if old, exists := stored.Names[field]; old == name {
			agreeing++
		} else if exists {
			differing++
			showsNewName = showsNewName || (i.texts[field] != "" && strings.Contains(label, i.texts[field]))
		}
	}
	areLoose := i.IsLoose && stored.IsLoose
	switch {
	case areLoose && len(i.Names) <= 1 && i.Names["name"] != "", areLoose && agreeing+differing == 0:
		return true
	case areLoose:
		return agreeing > 0 && !showsNewName
	case agreeing+differing > 0:
		return differing == 0
	}
	// A new chart may write `ann` as `username: ann`.
	old := slices.Collect(maps.Values(stored.Names))
	return slices.ContainsFunc(slices.Collect(maps.Values(i.Names)), func(name string) bool { return slices.Contains(old, name) })
}

// keyOf returns a text that is the same for the same items, and "" for none.
func keyOf(items []Item) string {
	key := ""
	for _, item := range items {
		key += fmt.Sprint(item.Names)
	}
	return key
}

// firm returns the items that are not loose.
func firm(items []Item) []Item {
	return slices.DeleteFunc(slices.Clone(items), func(item Item) bool { return item.IsLoose })
}
