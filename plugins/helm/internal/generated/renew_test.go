package generated

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"oarlock.dev/plugins/helm/internal/object"
)

const day = 24 * time.Hour

// certificateChart serves $leaf, and has its clients trust $ca.
func certificateChart(generate string) map[string]string {
	return map[string]string{"a.yaml": generate + `
apiVersion: v1
kind: Secret
metadata: {name: tls}
data: {tls.crt: {{ b64enc $leaf.Cert }}, tls.key: {{ b64enc $leaf.Key }}, ca.crt: {{ b64enc $ca.Cert }} }
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: hook}
webhooks: [{name: a, clientConfig: {caBundle: {{ b64enc $ca.Cert }} }}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec: {template: {spec: {containers: [{name: web}], volumes: [{name: tls, secret: {secretName: tls}}]}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: other}, spec: {template: {spec: {containers: [{name: tls}]}}}}
`}
}

const (
	leafPlace    = "Secret shop/tls data.tls.crt"
	bundlePlace  = "ValidatingWebhookConfiguration shop/hook webhooks[a].clientConfig.caBundle"
	restartPlace = "Deployment shop/web spec.template.metadata.annotations." + restartAnnotation

	quickCA   = `{{ $ca := genCAWithKey "ca" %d (genPrivateKey "ecdsa") }}`
	quickLeaf = `{{ $leaf := genSignedCertWithKey "web" nil (list "web") %d $ca (genPrivateKey "ed25519") }}`
	// keptByLookup follows the generators.
	keptByLookup = `{{ with (lookup "v1" "Secret" "shop" "tls").data }}{{ $ca = dict "Cert" (b64dec (get . "ca.crt")) }}
{{ $leaf = dict "Cert" (b64dec (get . "tls.crt")) "Key" (b64dec (get . "tls.key")) }}{{ end }}`
)

func signed(caDays, leafDays int) string {
	return fmt.Sprintf(quickCA+quickLeaf, caDays, leafDays)
}

// distrust returns why a client with one render's files refuses a server with another's, or nil.
func distrust(server, client map[string]string, at time.Time) error {
	first, _ := pem.Decode([]byte(server[leafPlace]))
	leaf, err := x509.ParseCertificate(first.Bytes)
	if err != nil {
		return err
	}
	bundle, _ := base64.StdEncoding.DecodeString(client[bundlePlace])
	for _, trusted := range []string{string(bundle), client["Secret shop/tls data.ca.crt"]} {
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM([]byte(trusted))
		if _, err := leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: "web", CurrentTime: at}); err != nil {
			return err
		}
	}
	return nil
}

var certificateKinds = map[string]string{
	"signed":               `{{ $ca := genCA "ca" 90 }}{{ $leaf := genSignedCert "web" nil (list "web") 90 $ca }}`,
	"self-signed":          `{{ $leaf := genSelfSignedCert "web" nil (list "web") 90 }}{{ $ca := $leaf }}`,
	"self-signed with key": `{{ $leaf := genSelfSignedCertWithKey "web" nil (list "web") 90 (genPrivateKey "ecdsa") }}{{ $ca := $leaf }}`,
	"a long authority":     signed(3650, 90),
	"a short authority":    signed(90, 365),
	"a trusted leaf":       signed(3650, 90) + "{{ $ca = $leaf }}",
}

// eachCertificate runs a test on every kind of certificate, however the release has come by it.
func eachCertificate(t *testing.T, test func(*testing.T, *release, map[string]string)) {
	for kind, generate := range certificateKinds {
		for _, origin := range []string{"installed", "recovered", "installed, kept by lookup", "recovered, kept by lookup"} {
			isRecovered := strings.HasPrefix(origin, "recovered")
			if kind == "a trusted leaf" && isRecovered {
				// Nothing is left of its authority.
				continue
			}
			t.Run(kind+"/"+origin, func(t *testing.T) {
				release := newRelease(t, certificateChart(generate))
				if strings.HasSuffix(origin, "lookup") {
					release.templates = certificateChart(generate + keptByLookup)
				}
				first := release.upgrade(nil)
				if isRecovered && !maps.Equal(release.recover(), first) {
					t.Fatal("recovering changes the objects")
				}
				release.now = time.Now()
				test(t, release, first)
			})
		}
	}
}

func TestCertificatesAreRenewedWhileOldAndNewTrustEachOther(t *testing.T) {
	eachCertificate(t, func(t *testing.T, release *release, first map[string]string) {
		// A user may have files that are this old.
		const lag = 14
		start, days := release.now, []map[string]string{first}
		if at, _ := release.state.NextRenewal(); at.Sub(start).Round(day) != 60*day {
			t.Fatalf("the first renewal is after %v", at.Sub(start))
		}
		size := 0
		for today := 1; today < 330; today++ {
			release.now = start.Add(time.Duration(today) * day)
			fields := days[today-1]
			// It is rendered only when it has asked to be, and now and then for a new revision.
			if at, exists := release.state.NextRenewal(); !exists {
				t.Fatalf("on day %d no renewal is planned", today)
			} else if !at.After(release.now) {
				if fields = release.again(); !maps.Equal(release.again(), fields) {
					t.Fatalf("on day %d it does not settle", today)
				}
				if _, err := tls.X509KeyPair([]byte(fields[leafPlace]), []byte(fields["Secret shop/tls data.tls.key"])); err != nil {
					t.Fatalf("on day %d: %v", today, err)
				}
			} else if today%50 == 0 && !maps.Equal(release.upgrade(nil), fields) {
				t.Fatalf("on day %d it changes unasked", today)
			}
			if fields[leafPlace] != first[leafPlace] && fields[restartPlace] == "" {
				t.Fatalf("on day %d the Pods have not been restarted", today)
			}
			days = append(days, fields)
			old := days[max(today-lag, 0)]
			for _, pair := range [][2]map[string]string{{fields, fields}, {old, fields}, {fields, old}} {
				if err := distrust(pair[0], pair[1], release.now); err != nil {
					t.Fatalf("on day %d: %v", today, err)
				}
			}
			if today < 250 {
				size = max(size, release.stateSize())
			} else if release.stateSize() > size+100 {
				t.Fatalf("the state has grown from %d to %d bytes", size, release.stateSize())
			}
		}
		if _, isRestarted := days[len(days)-1][strings.Replace(restartPlace, "/web", "/other", 1)]; isRestarted {
			t.Error("Pods that use no certificate are restarted")
		}
	})
}

func TestAnExpiredCertificateIsRenewedAtOnce(t *testing.T) {
	eachCertificate(t, func(t *testing.T, release *release, _ map[string]string) {
		for range 2 {
			release.now = release.now.Add(4000 * day)
			fields := release.again()
			if err := distrust(fields, fields, release.now); err != nil {
				t.Fatal(err)
			}
			if at, _ := release.state.NextRenewal(); !at.After(release.now) {
				t.Errorf("the next renewal is at %v", at)
			}
		}
	})
}

func TestARenewalSurvivesTheLossOfTheState(t *testing.T) {
	for _, kind := range []string{"self-signed with key", "a long authority"} {
		for _, lostOn := range []int{65, 80} {
			release := newRelease(t, certificateChart(certificateKinds[kind]))
			release.upgrade(nil)
			previous := release.recover()
			for today := 5; today < 160; today += 5 {
				release.now = release.now.Add(5 * day)
				fields := release.again()
				if today == lostOn {
					if fields = release.recover(); fields[restartPlace] == "" {
						t.Errorf("%s: the Pods lose their annotation", kind)
					}
				}
				for _, err := range []error{distrust(previous, fields, release.now), distrust(fields, previous, release.now)} {
					if err != nil {
						t.Fatalf("%s, lost on day %d: on day %d: %v", kind, lostOn, today, err)
					}
				}
				previous = fields
			}
		}
	}
}

func TestSomeoneElsesCertificateIsLeftAlone(t *testing.T) {
	maker := newRelease(t, map[string]string{"a.yaml": fmt.Sprintf(quickCA, 90) + `
{apiVersion: v1, kind: Secret, metadata: {name: issuer}, data: {crt: {{ b64enc $ca.Cert }}, key: {{ b64enc $ca.Key }} }}`})
	maker.upgrade(nil)
	for _, source := range []string{".Values.ca", `(lookup "v1" "Secret" "shop" "issuer").data`} {
		release := newRelease(t, certificateChart(`{{ $own := lookup "v1" "Secret" "shop" "tls" }}{{ $given := `+source+` }}
{{ $ca := buildCustomCert $given.crt $given.key }}`+fmt.Sprintf(quickLeaf, 90)))
		release.others = maker.objects
		var values map[string]any
		if source == ".Values.ca" {
			values = map[string]any{"ca": maker.objects[0]["data"]}
		}
		first := release.upgrade(values)
		release.now = release.now.Add(70 * day)
		later := release.again()
		if later[bundlePlace] != first[bundlePlace] || later[leafPlace] == first[leafPlace] || distrust(later, first, release.now) != nil {
			t.Errorf("from %s: the leaf alone should be renewed, by the same authority", source)
		}
	}
}

func TestACertificateIsRenewedInAnyFormAndInHooks(t *testing.T) {
	release := newRelease(t, map[string]string{"a.yaml": fmt.Sprintf(quickCA, 90) + `
apiVersion: v1
kind: ConfigMap
metadata: {name: c, annotations: {helm.sh/hook: pre-install}}
data:
  plain: {{ quote $ca.Cert }}
  json: {{ dict "ca" $ca.Cert | toJson | quote }}
  yaml: {{ dict "a" (dict "ca" $ca.Cert "z" 1) | toYaml | quote }}
  kubeconfig: {{ printf "data: %s\nmore: 1" (b64enc $ca.Cert) | quote }}
  twice: {{ $ca.Cert | b64enc | b64enc }}`})
	const prefix = "ConfigMap shop/c data."
	first := release.upgrade(nil)
	release.now = release.now.Add(70 * day)
	state := release.state
	later := release.again()
	if !slices.Equal(state.RenewedObjects(), []object.Key{{Kind: "ConfigMap", Namespace: "shop", Name: "c"}}) {
		t.Errorf("it has renewed %v", state.RenewedObjects())
	}

	release.templates = map[string]string{"a.yaml": strings.Replace(release.templates["a.yaml"], fmt.Sprintf(quickCA, 90), "{{ $ca := .Values }}", 1)}
	release.state = NewState()
	wanted := release.upgrade(map[string]any{"Cert": later[prefix+"plain"]})
	if later[prefix+"plain"] == first[prefix+"plain"] || !maps.Equal(later, wanted) {
		t.Errorf("it gives %v in place of %v", later, wanted)
	}
}
