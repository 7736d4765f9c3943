package generated

import (
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/base64"
	"encoding/hex"
	"encoding/pem"
	"math/big"
	"slices"
	"strings"
	"time"
)

// A certificate is one version of a generated certificate.
type certificate struct {
	*x509.Certificate
}

func parseCertificate(der []byte) *certificate {
	parsed, err := x509.ParseCertificate(der)
	if err != nil {
		return nil
	}
	return &certificate{parsed}
}

const serialLength, lineageLength = 16, 8

// lineage is the same for a certificate and all that renew it. It is the first half of the serial
// number, which Helm draws at random. It is "" for a number of another form.
func (c *certificate) lineage() string {
	if length := len(c.SerialNumber.Bytes()); length <= lineageLength || length > serialLength {
		return ""
	}
	return hex.EncodeToString(c.SerialNumber.FillBytes(make([]byte, serialLength))[:lineageLength])
}

func (c *certificate) lifetime() time.Duration {
	return c.NotAfter.Sub(c.NotBefore)
}

func (c *certificate) dueAt() time.Time {
	return c.NotAfter.Add(-c.lifetime() / 3)
}

// looksGenerated reports whether the certificate has the form that Helm's functions give, with a
// lifetime of a day or more.
func (c *certificate) looksGenerated() bool {
	const day = 24 * time.Hour
	usage := x509.KeyUsageKeyEncipherment | x509.KeyUsageDigitalSignature
	if c.IsCA {
		usage |= x509.KeyUsageCertSign
	}
	// The functions read the clock twice.
	hasWholeDays := c.lifetime() >= day && c.lifetime()%day <= time.Second
	return c.lineage() != "" && hasWholeDays && c.KeyUsage == usage && c.BasicConstraintsValid && len(c.Subject.Names) <= 1 &&
		slices.Equal(c.ExtKeyUsage, []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth})
}

func (c *certificate) isSignedBy(issuer *certificate) bool {
	return slices.Equal(c.RawIssuer, issuer.RawSubject) && issuer.CheckSignature(c.SignatureAlgorithm, c.RawTBSCertificate, c.Signature) == nil
}

func (c *certificate) hasKey(key crypto.Signer) bool {
	public, isComparable := key.Public().(interface{ Equal(crypto.PublicKey) bool })
	return isComparable && public.Equal(c.PublicKey)
}

// clockSkew is how far a new certificate is dated back, for users whose clocks are behind.
const clockSkew = 10 * time.Minute

// reissue returns the next version, with the same subject, names and lifetime. If issuer is nil, it is
// self-signed and is for the signer's key. Otherwise it is for the same key as before.
func (c *certificate) reissue(issuer *certificate, signer crypto.Signer, now time.Time) ([]byte, error) {
	serial := c.SerialNumber.FillBytes(make([]byte, serialLength))
	_, _ = rand.Read(serial[lineageLength:])
	next := &x509.Certificate{
		SerialNumber:          new(big.Int).SetBytes(serial),
		RawSubject:            c.RawSubject,
		DNSNames:              c.DNSNames,
		IPAddresses:           c.IPAddresses,
		NotBefore:             now.Add(-clockSkew),
		NotAfter:              now.Add(-clockSkew).Add(c.lifetime()),
		KeyUsage:              c.KeyUsage,
		ExtKeyUsage:           c.ExtKeyUsage,
		BasicConstraintsValid: true,
		IsCA:                  c.IsCA,
	}
	if issuer != nil {
		return x509.CreateCertificate(rand.Reader, next, issuer.Certificate, c.PublicKey, signer)
	}
	if c.hasKey(signer) {
		next.SubjectKeyId = c.SubjectKeyId
	}
	if !c.IsCA {
		// OpenSSL tries only the first trusted certificate that may be the issuer, so name this very one.
		authority, err := asn1.Marshal(struct {
			Issuer []asn1.RawValue `asn1:"tag:1"`
			Serial *big.Int        `asn1:"tag:2"`
		}{[]asn1.RawValue{{Class: asn1.ClassContextSpecific, Tag: 4, IsCompound: true, Bytes: c.RawSubject}}, next.SerialNumber})
		if err != nil {
			return nil, err
		}
		next.ExtraExtensions = []pkix.Extension{{Id: asn1.ObjectIdentifier{2, 5, 29, 35}, Value: authority}}
	}
	return x509.CreateCertificate(rand.Reader, next, next, signer.Public(), signer)
}

// parseKey returns nil for what is no private key that can sign.
func parseKey(der []byte) crypto.Signer {
	if key, err := x509.ParsePKCS1PrivateKey(der); err == nil {
		return key
	}
	if key, err := x509.ParseECPrivateKey(der); err == nil {
		return key
	}
	key, _ := x509.ParsePKCS8PrivateKey(der)
	signer, _ := key.(crypto.Signer)
	return signer
}

// A block is one PEM block in a text, which may be indented or be in a quoted string.
type block struct {
	isCertificate bool
	der           []byte
	// lineBreak is what stands between its lines.
	lineBreak string
}

var unbroken = strings.NewReplacer(`\n`, "", `\r`, "", "\n", "", "\r", "", " ", "", "\t", "")

// mayHavePEM is true of PEM, and of it in base64 wherever it begins, or twice in base64.
func mayHavePEM(text string) bool {
	return len(text) > 100 && slices.ContainsFunc([]string{"-----BEGIN", "LS1CRUdJTi", "tLUJFR0lO", "0tQkVHSU4", "TFMwdExTMUNSVWRK"}, func(mark string) bool {
		return strings.Contains(text, mark)
	})
}

// editPEM returns the text with each run of adjacent PEM blocks replaced by the certificates that edit
// returns for it. A run stays as it is if edit returns nil. It looks into base64 too.
func editPEM(text string, edit func(run []block) []block) string {
	if !mayHavePEM(text) {
		return text
	}
	var edited strings.Builder
	for text != "" {
		if run, length := runAt(text); length > 0 {
			if replacement := edit(run); replacement != nil {
				edited.WriteString(encodeRun(replacement, run[0].lineBreak))
			} else {
				edited.WriteString(text[:length])
			}
			text = text[length:]
			continue
		}
		length := max(len(text)-len(strings.TrimLeft(text, letters+digits+"+/")), 1)
		word := text[:length]
		if mayHavePEM(word) {
			word = text[:len(text)-len(strings.TrimLeft(text[length:], "="))]
			length = len(word)
			if decoded, err := base64.StdEncoding.DecodeString(word); err == nil {
				if inner := editPEM(string(decoded), edit); inner != string(decoded) {
					word = base64.StdEncoding.EncodeToString([]byte(inner))
				}
			}
		}
		edited.WriteString(word)
		text = text[length:]
	}
	return edited.String()
}

// runAt returns the certificates or the one key that a text begins with, and their length.
func runAt(text string) (run []block, length int) {
	for start := 0; ; {
		next, size := blockAt(text[start:])
		if size == 0 || (len(run) > 0 && !(next.isCertificate && run[0].isCertificate)) {
			return run, length
		}
		run, length = append(run, next), start+size
		if !strings.HasPrefix(text[length:], next.lineBreak) {
			return run, length
		}
		start = length + len(next.lineBreak)
	}
}

// blockAt returns the certificate or the key that a text begins with, and its length or 0.
func blockAt(text string) (block, int) {
	rest, isBlock := strings.CutPrefix(text, "-----BEGIN ")
	if !isBlock {
		return block{}, 0
	}
	label, rest, _ := strings.Cut(rest, "-----")
	body, rest, _ := strings.Cut(rest, "-----")
	rest, hasEnd := strings.CutPrefix(rest, "END "+label+"-----")
	der, err := base64.StdEncoding.DecodeString(unbroken.Replace(body))
	// Both are ASN.1 sequences, which begin with this letter in base64.
	lineBreak, _, isSequence := strings.Cut(body, "M")
	if !hasEnd || err != nil || !isSequence || (label != "CERTIFICATE" && !strings.HasSuffix(label, "PRIVATE KEY")) {
		return block{}, 0
	}
	return block{isCertificate: label == "CERTIFICATE", der: der, lineBreak: lineBreak}, len(text) - len(rest)
}

func encodeRun(run []block, lineBreak string) string {
	var text []byte
	for _, each := range run {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: each.der})...)
	}
	return strings.ReplaceAll(strings.TrimSuffix(string(text), "\n"), "\n", lineBreak)
}

// pemIn returns the certificates in a text, and the private keys in DER.
func pemIn(text string) (certificates []*certificate, keys [][]byte) {
	editPEM(text, func(run []block) []block {
		for _, each := range run {
			if !each.isCertificate {
				keys = append(keys, each.der)
			} else if parsed := parseCertificate(each.der); parsed != nil {
				certificates = append(certificates, parsed)
			}
		}
		return nil
	})
	return certificates, keys
}
