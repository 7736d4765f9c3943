package oarlock

// A Describer says what a plugin is. Most plugins use a [Description]. One that works its description
// out from its files implements Describe itself, and may return anything that encodes like one.
type Describer interface {
	Describe(*Context) (any, error)
}

// A Description names a plugin and the access that it asks for. Asking grants nothing.
type Description struct {
	Name        string `json:"name"`
	Version     string `json:"version,omitempty"`
	Description string `json:"description,omitempty"`

	// CRD is the parent's CustomResourceDefinition: a string of YAML, such as an embedded file that
	// controller-gen has made, or a value that encodes as one.
	CRD any `json:"crd,omitempty"`
	// Parent defaults to the stored version of a CRD that is given as YAML.
	Parent    *Parent     `json:"parent,omitempty"`
	Children  []Rule      `json:"children,omitempty"`
	Reads     []Rule      `json:"reads,omitempty"`
	Endpoints []Endpoint  `json:"endpoints,omitempty"`
	Patches   []PatchRule `json:"patches,omitempty"`
	// ChildCRDs are CRDs in YAML, which `oarlock load` installs where they are missing, and a rollout upgrades.
	ChildCRDs []string `json:"childCrds,omitempty"`
	// RenderedCRDs names the CRDs that the plugin may return as children, so that `oarlock pack` and `oarlock load`
	// can warn of one that has the plural of the parent kind.
	RenderedCRDs []string `json:"renderedCrds,omitempty"`
	// RBACRules are rights that the rest does not imply.
	RBACRules []RBACRule `json:"rbacRules,omitempty"`
	// AllowPins asks `oarlock load` to let each parent name the version that serves it.
	AllowPins *bool `json:"allowPins,omitempty"`

	// Match selects the objects that a policy judges.
	Match *Match `json:"match,omitempty"`
	// Rules names each rule that a policy may pass to [Verdict.Report].
	Rules []string `json:"rules,omitempty"`
	// Mutating lets a policy set [Verdict.Replacement].
	Mutating bool `json:"mutating,omitempty"`

	// HandlesReadFailures makes a read that the host cannot make return a [Failure] with the reason
	// ReadFailed. Otherwise such a read ends the call. The plugin must not take it for an absent object.
	HandlesReadFailures bool `json:"handlesReadFailures,omitempty"`

	// SeparatesAdvice says that the policy leaves its enforced rules out of an advisory call. The host then puts
	// it in force only if the WasmPolicy matches those rules' objects in the other call too.
	SeparatesAdvice bool `json:"separatesAdvice,omitempty"`

	// FixedClock makes time.Now return the start of 1970, so that neither a library nor the collector keeps the host
	// from reusing a result. [Context.Now] still gives the time.
	FixedClock bool `json:"fixedClock,omitempty"`

	// ConfigSchema is a JSON Schema for the plugin's config.
	ConfigSchema any     `json:"configSchema,omitempty"`
	Limits       *Limits `json:"limits,omitempty"`
}

// Describe returns the description itself.
func (d Description) Describe(*Context) (any, error) {
	return d, nil
}

// Parent is a WasmController's spec.parent.
type Parent struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	// Role is "Own", the default, or "Decorate" for someone else's kind.
	Role string `json:"role,omitempty"`
	// Selector encodes as a metav1.LabelSelector.
	Selector         any      `json:"selector,omitempty"`
	WatchNamespaces  []string `json:"watchNamespaces,omitempty"`
	AllowLabels      []string `json:"allowLabels,omitempty"`
	AllowAnnotations []string `json:"allowAnnotations,omitempty"`
	AllowDelete      bool     `json:"allowDelete,omitempty"`
	// AnnotationSelector has the shape of Selector.
	AnnotationSelector any `json:"annotationSelector,omitempty"`
	// AllowConditions are the types of the conditions that a decorator may set.
	AllowConditions []string `json:"allowConditions,omitempty"`
}

// A Rule asks to write or to read one kind.
type Rule struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	// Namespaces are globs. The default is ".", the parent's namespace.
	Namespaces []string `json:"namespaces,omitempty"`
	// Names are globs. The default is every name.
	Names []string `json:"names,omitempty"`
	// Adoption is for children: "Never", the default, or "Uncontrolled".
	Adoption string `json:"adoption,omitempty"`
	// Prune is for children: "Confirm" or "Auto". The default is "Confirm" for kinds that hold data.
	Prune string `json:"prune,omitempty"`
	// IgnoreFields is for children: JSON Pointers to fields that are left to others once a child exists.
	IgnoreFields []string `json:"ignoreFields,omitempty"`
	// Selector is for reads, and encodes as a metav1.LabelSelector.
	Selector any `json:"selector,omitempty"`
}

// An Endpoint asks for access to an HTTP API. An administrator gives its URL and its login.
type Endpoint struct {
	Name string `json:"name"`
	// Paths are globs, in which {namespace} and {name} are the parent's.
	Paths   []string `json:"paths"`
	Methods []string `json:"methods"`
	// LoginCheck is a path that answers a GET with success only if the login is valid. DELETE needs one.
	LoginCheck   string   `json:"loginCheck,omitempty"`
	AllowHeaders []string `json:"allowHeaders,omitempty"`
	// Adoption is "Never", the default, or "Uncontrolled".
	Adoption string `json:"adoption,omitempty"`
	// Prune is "Confirm", the default, or "Auto".
	Prune string `json:"prune,omitempty"`
}

// A PatchRule asks to set fields of objects that are someone else's.
type PatchRule struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	// Fields are JSON Pointers.
	Fields []string `json:"fields"`
	// Namespaces, Names and Selector are as in a [Rule].
	Namespaces []string `json:"namespaces,omitempty"`
	Names      []string `json:"names,omitempty"`
	Selector   any      `json:"selector,omitempty"`
	// OnRelease is "Restore", the default, "Remove" or "Keep".
	OnRelease string `json:"onRelease,omitempty"`
}

// An RBACRule is granted cluster-wide.
type RBACRule struct {
	APIGroups     []string `json:"apiGroups"`
	Resources     []string `json:"resources"`
	ResourceNames []string `json:"resourceNames,omitempty"`
	Verbs         []string `json:"verbs"`
}

// Match is a WasmPolicy's spec.match. Its selectors encode as metav1.LabelSelectors.
type Match struct {
	Rules             []MatchRule `json:"rules"`
	NamespaceSelector any         `json:"namespaceSelector,omitempty"`
	ObjectSelector    any         `json:"objectSelector,omitempty"`
	// PodTemplates has a policy on Pods also judge the Pod that each workload would make.
	PodTemplates bool `json:"podTemplates,omitempty"`
}

// A MatchRule is like an admission webhook's. The default is every version, on CREATE and UPDATE.
type MatchRule struct {
	APIGroups   []string `json:"apiGroups"`
	APIVersions []string `json:"apiVersions,omitempty"`
	Resources   []string `json:"resources"`
	Operations  []string `json:"operations,omitempty"`
	// Advisory is for requests that the policy only warns of or logs; see [Attributes.Advisory].
	Advisory bool `json:"advisory,omitempty"`
}

// Limits ask for more than a call gets by default, such as "512Mi" or "10s".
type Limits struct {
	Memory   string `json:"memory,omitempty"`
	Timeout  string `json:"timeout,omitempty"`
	Children int    `json:"children,omitempty"`
	Output   string `json:"output,omitempty"`
}
