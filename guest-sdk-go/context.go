package oarlock

import (
	"encoding/json"
	"fmt"
	"time"
)

// A Ref names one object. An empty Namespace means the parent's, or none for a cluster-scoped kind.
type Ref struct {
	APIVersion string
	Kind       string
	Namespace  string
	Name       string
}

// Host mirrors the WIT interfaces context and files. Objects are JSON, and nil if they are absent.
// It is implemented by this module alone, and may gain methods.
type Host interface {
	Config() []byte
	Get(target Ref) ([]byte, error)
	Select(apiVersion, kind, namespace, selector string) ([][]byte, error)
	Cluster() []byte
	Now() time.Time
	RandomBytes(length int) []byte
	Log(level Level, message string)
	FilePaths() []string
	ReadFile(path string) (content []byte, exists bool)
}

// A Context gives a plugin its config, its files, other objects, the time, random bytes and the log.
type Context struct {
	host Host
}

// NewContext is for the packages of this module. A plugin is given its Context.
func NewContext(host Host) *Context {
	return &Context{host: host}
}

// Config decodes the spec.config that the plugin was loaded with into config, which is a pointer.
func (c *Context) Config(config any) error {
	return decode(c.host.Config(), config, "InvalidConfig", "the config")
}

// Get reads one object into object, which is a pointer, and reports whether it exists. The plugin is
// called again when it is created, changed or deleted. [Kind.Get] does the same with a type.
func (c *Context) Get(target Ref, object any) (bool, error) {
	found, err := c.host.Get(target)
	if found == nil {
		return false, err
	}
	return true, decode(found, object, "PluginFailed", target.Kind+" "+target.Name)
}

// ClusterInfo is what a cluster serves.
type ClusterInfo struct {
	// Version is that of Kubernetes, such as "v1.34.3".
	Version string `json:"version"`
	// APIVersions has entries such as "apps/v1" and "apps/v1/Deployment".
	APIVersions []string `json:"apiVersions"`
	// Unavailable has the API versions that are down and were never seen up. Their kinds are unknown.
	Unavailable []string `json:"unavailable"`
}

// Cluster returns nil if there is no cluster. The plugin is called again when the answer changes.
func (c *Context) Cluster() (*ClusterInfo, error) {
	found := c.host.Cluster()
	if found == nil {
		return nil, nil
	}
	info := new(ClusterInfo)
	return info, decode(found, info, "PluginFailed", "the ClusterInfo")
}

// Now is the same throughout one call. The host does not call the plugin again merely because time
// passes; ask for that with [Response.RequeueAfter].
func (c *Context) Now() time.Time {
	return c.host.Now()
}

// RandomBytes are fit for keys. They differ on every call, so put them only in a CreateOnly child.
func (c *Context) RandomBytes(length int) []byte {
	return c.host.RandomBytes(length)
}

// Level is the severity of a log line.
type Level uint8

// The order is that of the WIT enum.
const (
	LevelDebug Level = iota
	LevelInfo
	LevelWarn
	LevelError
)

// Log writes to the host's log. What a plugin prints, as log/slog does, goes there too, as LevelInfo.
func (c *Context) Log(level Level, format string, arguments ...any) {
	c.host.Log(level, fmt.Sprintf(format, arguments...))
}

// FilePaths returns the sorted paths of the files that `oarlock pack` has put in the module.
func (c *Context) FilePaths() []string {
	return c.host.FilePaths()
}

// ReadFile returns the content of one of those files.
func (c *Context) ReadFile(path string) (content []byte, exists bool) {
	return c.host.ReadFile(path)
}

func decode(data []byte, into any, reason, what string) error {
	if err := json.Unmarshal(data, into); err != nil {
		return Stalled(reason, "%s cannot be read: %v", what, err)
	}
	return nil
}
