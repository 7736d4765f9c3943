package generated

import (
	"crypto"
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"oarlock.dev/plugins/helm/internal/object"
)

// An inventory has the certificates and the keys of a release.
type inventory struct {
	// fields are those that may hold PEM. Two may have one place, since a hook can have an object's name.
	fields []pemField
	// own has the certificates in those fields that the chart has generated, by their lineage.
	own map[string]*holding
	// isStored is set for the lineages in the values and the pins, whether or not an object has them now.
	isStored map[string]bool
	// authorities are all that are known, whoever has made them.
	authorities []*certificate
	keys        [][]byte
	// signers has each key that has been parsed, which takes time.
	signers map[string]crypto.Signer
}

// A pemField is a field with the certificates in it.
type pemField struct {
	object.Field
	place        string
	certificates []*certificate
}

// A holding is how the objects hold one lineage.
type holding struct {
	// versions has the one that is in use first.
	versions []*certificate
	// isTrusted is set if it is in a field for the certificates that a client trusts.
	isTrusted bool
}

// trustField matches the place of a field such as "caBundle" or "ca.crt".
var trustField = regexp.MustCompile(`(?i)\.ca[-_]?(bundle|certs?|certificates?)?(\.(crt|pem|cert))?$`)

func (r *rendering) inventoryOf(last *pass) *inventory {
	found := &inventory{own: map[string]*holding{}, isStored: map[string]bool{}, signers: map[string]crypto.Signer{}}
	if len(last.secrets) == 0 && !r.state.mayHaveCertificates() {
		return found
	}
	isRendered := map[object.Key]bool{}
	for _, each := range last.output.All() {
		isRendered[each.Key(last.namespace)] = true
		for path, field := range each.Fields() {
			if field.Set != nil && mayHavePEM(field.Text) {
				place := prefixOf(each, last.namespace) + path
				found.fields = append(found.fields, pemField{field, place, found.add(field.Text, map[string]bool{})})
			}
		}
	}
	if len(found.fields) == 0 && len(r.state.Renewals) == 0 {
		return found
	}

	for _, value := range r.state.Values {
		found.add(string(value.Result), found.isStored)
	}
	for _, pins := range r.state.Pins {
		for _, pin := range pins {
			found.add(string(pin.Text), found.isStored)
		}
	}
	// A chart may keep its certificate by reading its own Secret. What it copies from another Secret, or is
	// given in its values, belongs to someone else.
	isKept, isForeign := map[string]bool{}, map[string]bool{}
	for key, secret := range last.secrets {
		lineages := isForeign
		if isRendered[key] {
			lineages = isKept
		}
		for _, field := range secret.Fields() {
			found.add(field.Text, lineages)
		}
	}
	values, _ := json.Marshal(r.Options.Values)
	found.add(string(values), isForeign)
	for _, call := range last.calls {
		if strings.HasPrefix(call.function, "genSignedCert") {
			found.add(string(mustEncode(call.arguments)), map[string]bool{})
		}
	}

	// Only a field that a server may read says which version is in use, so those come first.
	slices.SortFunc(found.fields, func(a, b pemField) int { return strings.Compare(a.place, b.place) })
	for _, isTrusted := range []bool{false, true} {
		for _, field := range found.fields {
			if trustField.MatchString(field.place) != isTrusted {
				continue
			}
			for _, each := range field.certificates {
				lineage := each.lineage()
				isOwn := found.isStored[lineage] || isKept[lineage] || r.state.Renewals[lineage] != nil
				if isOwn && !isForeign[lineage] && each.looksGenerated() {
					found.hold(each, isTrusted)
				}
			}
		}
	}
	return found
}

func (s *State) mayHaveCertificates() bool {
	for _, value := range s.Values {
		if strings.HasPrefix(value.Function, "gen") {
			return true
		}
	}
	return len(s.Pins) > 0 || len(s.Renewals) > 0
}

// add notes the authorities and the keys in a text, and the lineages of its certificates, which it returns.
func (i *inventory) add(text string, lineages map[string]bool) []*certificate {
	certificates, keys := pemIn(text)
	i.keys = append(i.keys, keys...)
	for _, each := range certificates {
		lineages[each.lineage()] = true
		if each.IsCA {
			i.authorities = append(i.authorities, each)
		}
	}
	return certificates
}

func (i *inventory) hold(version *certificate, isTrusted bool) {
	held := i.own[version.lineage()]
	if held == nil {
		held = new(holding)
		i.own[version.lineage()] = held
	}
	held.isTrusted = held.isTrusted || isTrusted
	if !slices.ContainsFunc(held.versions, func(other *certificate) bool { return other.Equal(version.Certificate) }) {
		held.versions = append(held.versions, version)
	}
}

// keyOf returns a certificate's private key, or nil if the release does not have it.
func (i *inventory) keyOf(owner *certificate) crypto.Signer {
	for _, der := range i.keys {
		key, isParsed := i.signers[string(der)]
		if !isParsed {
			key = parseKey(der)
			i.signers[string(der)] = key
		}
		if key != nil && owner.hasKey(key) {
			return key
		}
	}
	return nil
}
