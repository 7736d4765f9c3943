package generated

import (
	"maps"
	"slices"
	"strconv"
	"strings"
)

// A reach says where the result of a call goes among the objects.
type reach struct {
	// home is "PLACE TAG", or "" if it is unknown. The place is the first that the result reaches. The
	// tag tells apart several results in that field: it is a digest of the text before the result on its
	// line, or a counter if a template has changed the result.
	home string
	// label is the place and the text before the result.
	label string
	// places are all that are known to hold the result.
	places []string
	// isVerbatim is set if a field holds the result as it is.
	isVerbatim    bool
	isPerRevision bool
	isShared      bool
}

func placeOf(home string) string {
	return home[:max(strings.LastIndexByte(home, ' '), 0)]
}

// findVerbatim sets the reach of each call whose result some field holds as it is.
func (p *pass) findVerbatim() {
	texts := make([]string, len(p.calls))
	for index, call := range p.calls {
		texts[index] = textOf(call.function, call.result)
	}
	found := p.fields.find(texts)
	for index, call := range p.calls {
		call.reach = reach{}
		seen := found[texts[index]]
		if seen == nil {
			continue
		}
		before := p.fields[seen[0].place].Text[:seen[0].offset]
		before = before[strings.LastIndexByte(before, '\n')+1:]
		call.reach = reach{home: seen[0].place + " " + digest(before), label: seen[0].place + " " + before, isVerbatim: true}
		for _, each := range seen {
			call.places = append(call.places, each.place)
		}
	}
}

// isIdle reports whether a call is made only for the notes or a test.
func (p *pass) isIdle(call *call) bool {
	return p.output.UnusedFiles[call.file] && !call.isVerbatim
}

// locate sets the reach of every call. That costs renders, so it is done only when results may have moved.
func (r *rendering) locate(base *pass) {
	base.findVerbatim()
	// A result that a template changes, as with `lower`, is found by giving the call another and seeing
	// which fields follow. Only that can also show that a result reaches nothing else.
	var followed []*call
	for _, call := range base.calls {
		if isCheap(call.function) && !base.isIdle(call) && (!call.isVerbatim || slices.ContainsFunc(call.places, base.isTransient)) {
			followed = append(followed, call)
		}
	}
	trails := map[*call][]spot{}
	r.follow(base, followed, trails)

	counts := map[string]int{}
	for _, call := range slices.SortedFunc(maps.Keys(trails), func(a, b *call) int { return strings.Compare(a.slot, b.slot) }) {
		trail := trails[call]
		call.isPerRevision = len(trail) > 0 && !slices.ContainsFunc(trail, base.isLasting)
		first, exists := firstOf(trail)
		if call.isVerbatim || !exists {
			continue
		}
		// Times are counted apart from random results.
		counter := first.place + strconv.FormatBool(isToken(call.function))
		call.home = first.place + " " + strconv.Itoa(counts[counter])
		counts[counter]++
		call.label = first.place + " " + first.text
		for _, each := range trail {
			call.places = append(call.places, each.place)
		}
	}

	// A helper that keeps its result for later calls makes it for whichever item comes first.
	for _, call := range base.calls {
		if call.loop != nil && call.loop.length > 1 && call.loop.calls[call.kind] == 1 && call.home != "" {
			call.isShared = len(lines(base.fields[placeOf(call.home)].Text)) <= len(lines(textOf(call.function, call.result)))
		}
	}
}
