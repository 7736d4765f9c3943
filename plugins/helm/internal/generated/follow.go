package generated

import (
	"encoding/json"
	"maps"
	"math/bits"
	"slices"
	"strings"
	"time"
)

// A spot is a line of a field that differs between two renders. One with no place stands for a
// difference outside the objects, such as a failure.
type spot struct {
	place string
	line  int
	text  string
	// isPartial is set if only one of the renders has the field.
	isPartial bool
}

// spotsThatDiffer compares another render with this one.
func (p *pass) spotsThatDiffer(other *pass) []spot {
	var spots []spot
	fields := placesLike(p.output.All(), other.output.All(), p.namespace)
	for place, field := range p.fields {
		changed, exists := fields[place]
		if !exists {
			spots = append(spots, spot{place: place, isPartial: true})
		} else if changed.Text != field.Text {
			these, those := lines(field.Text), lines(changed.Text)
			for index, line := range these {
				if len(these) != len(those) || line != those[index] {
					spots = append(spots, spot{place: place, line: index, text: line})
				}
			}
		}
	}
	for place := range fields {
		if _, exists := p.fields[place]; !exists {
			spots = append(spots, spot{place: place, isPartial: true})
		}
	}
	// A result that is an argument of another generator gives that call another slot.
	for index, call := range p.calls {
		if other.bySlot[call.slot] == nil && !p.isIdle(call) {
			spots = append(spots, spot{line: index, isPartial: true})
		}
	}
	return spots
}

// firstOf returns the spot of a trail that is its result's home. An object whose name follows the
// result has no lasting places, and so cannot be that.
func firstOf(trail []spot) (first spot, exists bool) {
	isRenamed := map[string]bool{}
	for _, each := range trail {
		if prefix, path := splitPlace(each.place); path == "metadata.name" {
			isRenamed[prefix] = true
		}
	}
	for _, each := range trail {
		prefix, _ := splitPlace(each.place)
		order := comparePlaces(each.place, first.place)
		if !each.isPartial && !isRenamed[prefix] && (!exists || order < 0 || (order == 0 && each.line < first.line)) {
			first, exists = each, true
		}
	}
	return first, exists
}

// trial returns the spots that change when these calls get other results.
func (r *rendering) trial(base *pass, calls []*call) (spots []spot, hasRendered bool) {
	isAltered := map[string]bool{}
	for _, call := range calls {
		isAltered[call.slot] = true
	}
	other, err := r.pass(&recorder{
		state:   &State{Values: maps.Clone(r.state.Values)},
		now:     r.Now,
		isTrial: true,
		choose: func(call *call, value *Value) json.RawMessage {
			if isAltered[call.slot] {
				return altered(call, value.Result)
			}
			return value.Result
		},
	})
	if err != nil {
		return []spot{{isPartial: true}}, false
	}
	return base.spotsThatDiffer(other), true
}

// follow finds the trail of each call, which is the spots that change with its result. A trail may
// lack spots that could change neither its home nor whether it is per revision.
func (r *rendering) follow(base *pass, calls []*call, trails map[*call][]spot) {
	if len(calls) == 0 {
		return
	}
	spots, hasRendered := r.trial(base, calls)
	if len(calls) == 1 || len(spots) == 0 {
		for _, call := range calls {
			trails[call] = spots
		}
		return
	}

	const fewCalls = 4
	rest := calls
	if hasRendered && len(calls) > fewCalls {
		rest = r.followTogether(base, calls, trails)
	}
	switch {
	case len(rest) < len(calls):
		r.follow(base, rest, trails)
	case len(calls) <= fewCalls || len(spots)*fewCalls < len(calls):
		for index := range calls {
			r.follow(base, calls[index:index+1], trails)
		}
	default:
		// The results share their lines, most likely with their neighbours.
		var halves [2][]*call
		for index, call := range calls {
			halves[index%2] = append(halves[index%2], call)
		}
		r.follow(base, halves[0], trails)
		r.follow(base, halves[1], trails)
	}
}

// followTogether follows many calls in few renders, and returns those that it cannot tell apart.
//
// Each call has a code, whose bits say in which trials it is altered. The trials in which a spot changes
// then spell the code of its call. All codes have as many bits set, so a spot that follows several calls
// spells none.
func (r *rendering) followTogether(base *pass, calls []*call, trails map[*call][]spot) (rest []*call) {
	codes, width := codesFor(len(calls))
	spelled := map[spot]uint{}
	for bit := range width {
		var chosen []*call
		for index, call := range calls {
			if codes[index]&(1<<bit) != 0 {
				chosen = append(chosen, call)
			}
		}
		spots, hasRendered := r.trial(base, chosen)
		if !hasRendered {
			return calls
		}
		for _, each := range spots {
			spelled[each] |= 1 << bit
		}
	}

	byCode := map[uint][]spot{}
	for each, code := range spelled {
		byCode[code] = append(byCode[code], each)
	}
	own := make([][]spot, len(calls))
	for index, code := range codes {
		own[index] = byCode[code]
		delete(byCode, code)
	}
	for index, call := range calls {
		first, hasHome := firstOf(own[index])
		isDecided := hasHome && slices.ContainsFunc(own[index], base.isLasting)
		matters := func(each spot) bool {
			return !isDecided || (!each.isPartial && comparePlaces(each.place, first.place) < 0)
		}
		isInDoubt := false
		for code, spots := range byCode {
			isInDoubt = isInDoubt || (code&codes[index] == codes[index] && slices.ContainsFunc(spots, matters))
		}
		if isInDoubt {
			rest = append(rest, call)
		} else {
			trails[call] = own[index]
		}
	}
	return rest
}

// codesFor returns so many numbers, as short as can be, that each have half their bits set.
func codesFor(count int) (codes []uint, width int) {
	for width = 2; ; width++ {
		codes = nil
		for code := range uint(1) << width {
			if bits.OnesCount(code) == width/2 {
				codes = append(codes, code)
			}
		}
		if len(codes) >= count {
			return codes[:count], width
		}
	}
}

// altered returns a result that differs from this one in every part, so that a template which uses
// only some of it shows a difference too.
func altered(call *call, result json.RawMessage) json.RawMessage {
	switch call.function {
	case "now":
		var moment time.Time
		_ = json.Unmarshal(result, &moment)
		return mustEncode(muchLater(moment))
	case "randInt":
		var number int
		_ = json.Unmarshal(result, &number)
		low, high := call.arguments[0].(int), call.arguments[1].(int)
		return mustEncode(low + (number-low+1)%max(high-low, 1))
	}
	var text string
	_ = json.Unmarshal(result, &text)
	return mustEncode(strings.Map(func(character rune) rune {
		// Each stays in its class, so that a UUID and base64 still parse.
		for _, class := range []string{digits, "abcdef", "ghijklmnopqrstuvwxyz", "ABCDEF", "GHIJKLMNOPQRSTUVWXYZ", "+/"} {
			if index := strings.IndexRune(class, character); index >= 0 {
				return rune(class[(index+1)%len(class)])
			}
		}
		if call.function == "randAscii" {
			return 'x'
		}
		return character
	}, text))
}

// muchLater returns a time that differs in every part, so that any date format shows a difference.
func muchLater(moment time.Time) time.Time {
	return moment.AddDate(1, 1, 1).Add(time.Hour + time.Minute + time.Second + time.Millisecond)
}
