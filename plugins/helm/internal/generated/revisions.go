package generated

import (
	"crypto/sha3"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"
)

// Under Helm every result changes with each revision. Charts rely on that to restart Pods and to give
// Jobs new names, so a result that reaches only such fields changes here too.

// podMetadata matches the path of a label or an annotation in what may be a Pod template.
var podMetadata = regexp.MustCompile(`^((?:spec\.jobTemplate\.)?(?:spec\.)?template)\.metadata\.(labels|annotations)\.(.+)$`)

// isTransient reports whether a field may change with each revision.
func (p *pass) isTransient(place string) bool {
	prefix, path := splitPlace(place)
	if path == "metadata.name" || path == "spec.template.metadata.name" {
		return isInJobOrPod(place) && p.runs()[prefix]
	}
	parts := podMetadata.FindStringSubmatch(path)
	if parts == nil {
		return false
	}
	if _, isKnown := p.transient[place]; !isKnown {
		p.transient[place] = p.fields.isOnlyOnPods(prefix, parts[1], parts[2], parts[3])
	}
	return p.transient[place]
}

func (p *pass) isLasting(each spot) bool {
	return each.isPartial || !p.isTransient(each.place)
}

// runs returns the prefixes of the Jobs and the hook Pods.
func (p *pass) runs() map[string]bool {
	prefixes := map[string]bool{}
	for index, each := range p.output.All() {
		if each.Is("batch", "Job") || (each.Is("", "Pod") && index >= len(p.output.Objects)) {
			prefixes[prefixOf(each, p.namespace)] = true
		}
	}
	return prefixes
}

// isOnlyOnPods reports whether a label or an annotation is in a Pod template, and is used neither by a
// selector nor by the downward API.
func (p places) isOnlyOnPods(prefix, template, section, key string) bool {
	containers, reference := prefix+template+".spec.containers[", "metadata."+section+"['"+key+"']"
	hasContainers := false
	for place, field := range p {
		hasContainers = hasContainers || strings.HasPrefix(place, containers)
		isRead := field.Text == reference && strings.HasPrefix(place, prefix)
		namesKey := section == "labels" && (field.Text == key || strings.HasSuffix(place, "."+key))
		if isRead || (namesKey && (strings.Contains(strings.ToLower(place), "selector") || strings.Contains(place, "atchLabelKeys"))) {
			return false
		}
	}
	return hasContainers
}

// resultFor returns a value's result in a revision. A random one is worked out from the stored result,
// so it is the same whenever that revision is rendered, and needs no storing.
func (v *Value) resultFor(call *call, revision int, now time.Time) json.RawMessage {
	switch {
	case !v.IsPerRevision || revision == v.Revision:
		return v.Result
	case v.Function == "now":
		return mustEncode(v.timeFor(revision, now))
	}
	stream := sha3.NewSHAKE256()
	_, _ = fmt.Fprintf(stream, "%d %s", revision, v.Result)
	return mustEncode(draw(call, stream))
}

// timeFor returns when a revision was first rendered. It keeps one other revision's, since the release
// may be back at the one before if its status has not been written.
func (v *Value) timeFor(revision int, now time.Time) time.Time {
	if _, isKnown := v.Times[revision]; !isKnown {
		times := map[int]time.Time{revision: now}
		if len(v.Times) > 0 {
			latest := slices.Max(slices.Collect(maps.Keys(v.Times)))
			times[latest] = v.Times[latest]
		}
		v.Times = times
	}
	return v.Times[revision]
}

const (
	digits  = "0123456789"
	letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
)

var alphabets = map[string]string{
	"randAlpha":    letters,
	"randAlphaNum": letters + digits,
	"randNumeric":  digits,
	"randAscii":    letters + digits + " !\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~",
}

// draw does what a random function does, with bytes from the stream. Its results must be the same in
// every later version of this plugin, or Pods would restart.
func draw(call *call, stream *sha3.SHAKE) any {
	read := func(count int) []byte {
		drawn := make([]byte, max(count, 0))
		_, _ = stream.Read(drawn)
		return drawn
	}
	below := func(limit int) int {
		return int(binary.BigEndian.Uint64(read(8)) % uint64(limit))
	}
	switch call.function {
	case "uuidv4":
		id := read(16)
		id[6], id[8] = id[6]&0x0f|0x40, id[8]&0x3f|0x80
		return fmt.Sprintf("%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:])
	case "randInt":
		low, high := call.arguments[0].(int), call.arguments[1].(int)
		return low + below(high-low)
	case "randBytes":
		return base64.StdEncoding.EncodeToString(read(call.arguments[0].(int)))
	}
	alphabet := alphabets[call.function]
	text := make([]byte, max(call.arguments[0].(int), 0))
	for index := range text {
		text[index] = alphabet[below(len(alphabet))]
	}
	return string(text)
}
