package generated

import (
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"time"

	"oarlock.dev/plugins/helm/internal/object"
)

// A Renewal has what replaces a certificate wherever the chart renders any version of it. Certificates
// and the key are in DER.
//
// An authority is renewed with the same key and subject, so its versions all trust the same certificates.
// That is not possible if its key is lost, as when Helm has made it, nor for a certificate that clients
// trust as itself. The next version of those is first added beside the current one, and comes into use
// only when its users have had time to trust it.
type Renewal struct {
	Current []byte `json:"current"`
	// Next becomes Current at SwitchAt.
	Next     []byte    `json:"next,omitempty"`
	SwitchAt time.Time `json:"switchAt,omitzero"`
	// Earlier are trusted until they expire.
	Earlier [][]byte `json:"earlier,omitempty"`
	// Key is that of an authority which replaces one whose key is lost.
	Key []byte `json:"key,omitempty"`
	// At is when a version was last added or came into use.
	At time.Time `json:"at,omitzero"`
}

// NextRenewal returns when the release must be rendered again for the sake of a certificate. It is as of
// the last render.
func (s *State) NextRenewal() (at time.Time, exists bool) {
	return s.RenewAt, !s.RenewAt.IsZero()
}

// RenewedObjects returns those of the last render, hooks included, that hold a renewed certificate. Each
// must be written even if the release has no new revision.
func (s *State) RenewedObjects() []object.Key {
	return s.renewed
}

// A renewer takes the steps that are due for the certificates of one render.
type renewer struct {
	*inventory
	now time.Time
	// renewals has one for each lineage in the objects, also if it has never been renewed.
	renewals map[string]*Renewal
}

// renew renews the certificates that are due, and puts the renewed ones into the objects.
func (r *rendering) renew(last *pass) error {
	if r.state.IsRedacted {
		return nil
	}
	work := &renewer{inventory: r.inventoryOf(last), now: r.Now.UTC().Truncate(time.Second), renewals: map[string]*Renewal{}}
	var authorities, leaves []*Renewal
	for _, lineage := range slices.Sorted(maps.Keys(work.own)) {
		renewal := work.open(lineage, r.state.Renewals[lineage])
		if work.own[lineage].versions[0].IsCA {
			authorities = append(authorities, renewal)
		} else {
			leaves = append(leaves, renewal)
		}
	}
	for _, renewal := range slices.Concat(authorities, leaves) {
		if err := work.advance(renewal, leaves); err != nil {
			return fmt.Errorf("the certificate for %q cannot be renewed: %w", renewal.current().Subject.CommonName, err)
		}
	}

	maps.DeleteFunc(r.state.Renewals, func(lineage string, _ *Renewal) bool { return !work.isStored[lineage] })
	r.state.RenewAt = time.Time{}
	for lineage, renewal := range work.renewals {
		if !renewal.At.IsZero() {
			r.state.Renewals[lineage] = renewal
		}
		for _, at := range renewal.dates() {
			if at.After(work.now) && (r.state.RenewAt.IsZero() || at.Before(r.state.RenewAt)) {
				r.state.RenewAt = at
			}
		}
	}
	r.state.restartUsers(last, work.replace())
	return nil
}

// open returns the stored renewal, or else one that says what the objects have.
func (r *renewer) open(lineage string, renewal *Renewal) *Renewal {
	if renewal == nil || parseCertificate(renewal.Current) == nil {
		versions := r.own[lineage].versions
		renewal = &Renewal{Current: versions[0].Raw}
		// There are several if the state was lost during a renewal, which then begins again.
		for _, version := range versions[1:] {
			renewal.Earlier = append(renewal.Earlier, version.Raw)
		}
	}
	if renewal.Key != nil {
		r.keys = append(r.keys, renewal.Key)
	}
	r.renewals[lineage] = renewal
	return renewal
}

func (r *Renewal) current() *certificate {
	return parseCertificate(r.Current)
}

// dates returns when its next steps are due.
func (r *Renewal) dates() []time.Time {
	dates := []time.Time{r.current().dueAt(), r.SwitchAt}
	for _, der := range r.Earlier {
		dates = append(dates, parseCertificate(der).NotAfter)
	}
	return dates
}

func (r *renewer) isDue(at time.Time) bool {
	return !r.now.Before(at)
}

func (r *renewer) advance(renewal *Renewal, leaves []*Renewal) (err error) {
	r.switchIfDue(renewal)
	switch {
	case renewal.Next != nil:
	case renewal.current().IsCA:
		err = r.renewAuthority(renewal, leaves)
	default:
		err = r.renewLeaf(renewal)
	}
	r.switchIfDue(renewal)
	renewal.Earlier = slices.DeleteFunc(renewal.Earlier, func(der []byte) bool {
		version := parseCertificate(der)
		return version == nil || r.isDue(version.NotAfter)
	})
	return err
}

func (r *renewer) switchIfDue(renewal *Renewal) {
	if renewal.Next != nil && r.isDue(renewal.SwitchAt) {
		renewal.Earlier = append(renewal.Earlier, renewal.Current)
		renewal.Current, renewal.Next, renewal.SwitchAt, renewal.At = renewal.Next, nil, time.Time{}, r.now
	}
}

// announce adds the next version. Half the time that is left is for its users to come to trust it, and the
// other half for them to stop using the current one.
func (r *renewer) announce(renewal *Renewal, next []byte, expiry time.Time) {
	renewal.Next, renewal.SwitchAt, renewal.At = next, r.now.Add(expiry.Sub(r.now)/2).Truncate(time.Second), r.now
}

func (r *renewer) renewAuthority(renewal *Renewal, leaves []*Renewal) error {
	current := renewal.current()
	isDue, hasDueLeaf, hasLeaf, expiry := r.isDue(current.dueAt()), false, false, current.NotAfter
	for _, each := range leaves {
		if leaf := each.current(); (isDue || r.isDue(leaf.dueAt())) && r.issuerOf(leaf).isOf(current) {
			hasLeaf, hasDueLeaf = true, hasDueLeaf || r.isDue(leaf.dueAt())
			if leaf.NotAfter.Before(expiry) {
				expiry = leaf.NotAfter
			}
		}
	}
	if !isDue && !hasDueLeaf {
		return nil
	}

	if key := r.keyOf(current); key != nil {
		if !isDue {
			return nil
		}
		next, err := current.reissue(nil, key, r.now)
		if err == nil {
			renewal.Current, renewal.At = next, r.now
		}
		return err
	}
	// Nothing would use a new key if the authority's certificates are not among the objects.
	if !hasLeaf {
		return nil
	}
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		return err
	}
	next, err := current.reissue(nil, key, r.now)
	if err == nil {
		renewal.Key = x509.MarshalPKCS1PrivateKey(key)
		r.keys = append(r.keys, renewal.Key)
		r.announce(renewal, next, expiry)
	}
	return err
}

func (c *certificate) isOf(other *certificate) bool {
	return c != nil && c.lineage() == other.lineage()
}

// issuerOf returns the current version of a leaf's authority, or nil if that is unknown.
func (r *renewer) issuerOf(leaf *certificate) *certificate {
	for _, renewal := range r.renewals {
		if current := renewal.current(); renewal.Key != nil && leaf.isSignedBy(current) {
			return current
		}
	}
	index := slices.IndexFunc(r.authorities, leaf.isSignedBy)
	if index < 0 {
		// A chart that reads its own Secret no longer shows an authority that has expired and been replaced.
		for _, renewal := range r.renewals {
			if current := renewal.current(); renewal.Key != nil && slices.Equal(leaf.RawIssuer, current.RawSubject) && !leaf.isSignedBy(leaf) {
				return current
			}
		}
		return nil
	}
	if renewal := r.renewals[r.authorities[index].lineage()]; renewal != nil {
		return renewal.current()
	}
	return r.authorities[index]
}

func (r *renewer) renewLeaf(renewal *Renewal) error {
	current := renewal.current()
	isDue := r.isDue(current.dueAt())
	mayBeOrphaned := slices.ContainsFunc(slices.Collect(maps.Values(r.renewals)), func(each *Renewal) bool { return each.Key != nil })
	if !isDue && !mayBeOrphaned {
		return nil
	}

	var key crypto.Signer
	issuer := r.issuerOf(current)
	switch {
	case issuer != nil && (isDue || !current.isSignedBy(issuer)):
		key = r.keyOf(issuer)
	case issuer == nil && isDue && current.isSignedBy(current):
		key = r.keyOf(current)
	}
	if key == nil {
		return nil
	}
	next, err := current.reissue(issuer, key, r.now)
	switch {
	case err != nil:
	case issuer == nil || r.own[current.lineage()].isTrusted:
		r.announce(renewal, next, current.NotAfter)
	default:
		renewal.Current, renewal.At = next, r.now
	}
	return err
}

// versionsFor returns what stands for the certificate in a field. A server uses the first.
func (r *Renewal) versionsFor(place string) []block {
	versions := slices.Concat([][]byte{r.Current}, r.Earlier)
	if trustField.MatchString(place) && !r.current().IsCA {
		// OpenSSL finds a self-signed certificate that Helm has made only if it is the first with its subject.
		versions = slices.Concat(r.Earlier, [][]byte{r.Current})
	}
	if r.Next != nil {
		versions = append(versions, r.Next)
	}
	blocks := make([]block, len(versions))
	for index, der := range versions {
		blocks[index] = block{isCertificate: true, der: der}
	}
	return blocks
}

// renewed returns the renewal of a certificate, or nil if it has had none.
func (r *renewer) renewed(version *certificate) *Renewal {
	if version == nil || r.renewals[version.lineage()] == nil || r.renewals[version.lineage()].At.IsZero() {
		return nil
	}
	return r.renewals[version.lineage()]
}

// replace puts the renewed certificates into the fields. It returns the time of the last renewal in each
// object that has one, by its prefix.
func (r *renewer) replace() map[string]time.Time {
	renewedAt := map[string]time.Time{}
	for _, field := range r.fields {
		if !slices.ContainsFunc(field.certificates, func(version *certificate) bool { return r.renewed(version) != nil }) {
			continue
		}
		prefix, _ := splitPlace(field.place)
		text := editPEM(field.Text, func(run []block) []block {
			var edited []block
			isDone := map[*Renewal]bool{}
			for _, each := range run {
				if renewal := r.renewed(parseCertificate(each.der)); renewal == nil {
					edited = append(edited, each)
				} else if !isDone[renewal] {
					isDone[renewal] = true
					edited = append(edited, renewal.versionsFor(field.place)...)
					if renewal.At.After(renewedAt[prefix]) {
						renewedAt[prefix] = renewal.At
					}
				}
			}
			if len(isDone) == 0 {
				return nil
			}
			return edited
		})
		if text != field.Text {
			field.Set(text)
		}
	}
	return renewedAt
}

// restartAnnotation on a Pod template has the time of the last renewal of a certificate that its Pods use.
// Many programs read a certificate only when they start.
const restartAnnotation = "charts.oarlock.dev/renewed"

// reference matches the path of a field by which a Pod names a Secret or a ConfigMap.
var reference = regexp.MustCompile(`^spec\.template\.spec\..*\.(?:(secret)(?:\.secretName|(?:Ref|KeyRef)?\.name)|configMap(?:Ref|KeyRef)?\.name)$`)

func isWorkload(each object.Object) bool {
	return each.Is("apps", "Deployment") || each.Is("apps", "StatefulSet") || each.Is("apps", "DaemonSet")
}

// restartUsers annotates the workloads that use a renewed certificate, and notes the objects that hold one.
func (s *State) restartUsers(last *pass, renewedAt map[string]time.Time) {
	s.renewed = nil
	if len(renewedAt) == 0 && len(s.Restarts) == 0 {
		return
	}
	for _, each := range last.output.All() {
		key, prefix := each.Key(last.namespace), prefixOf(each, last.namespace)
		if !renewedAt[prefix].IsZero() {
			s.renewed = append(s.renewed, key)
		}
		if !isWorkload(each) {
			continue
		}
		latest := s.Restarts[prefix]
		for path, field := range each.Fields() {
			if parts := reference.FindStringSubmatch(path); parts != nil {
				kind := "ConfigMap"
				if parts[1] != "" {
					kind = "Secret"
				}
				if at, isRenewed := renewedAt[kind+" "+key.Namespace+"/"+field.Text+" "]; isRenewed {
					latest = max(latest, at.Format(time.RFC3339))
				}
			}
		}
		if latest != "" {
			each.Map("spec", "template", "metadata", "annotations")[restartAnnotation] = latest
		}
	}
}

// keepRestarts notes the annotations of existing workloads, since taking one away would restart Pods too.
func (s *State) keepRestarts(existing []object.Object, namespace string) {
	s.Restarts = map[string]string{}
	for _, each := range existing {
		if at := each.Text("spec", "template", "metadata", "annotations", restartAnnotation); at != "" {
			s.Restarts[prefixOf(each, namespace)] = at
		}
	}
}
