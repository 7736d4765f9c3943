package oarlock

import "fmt"

// A Failure says why a call gives no answer. The host then changes no child. Any other error that a
// plugin returns becomes a Failure with the reason PluginFailed.
type Failure struct {
	// Reason is one CamelCase word, which becomes the condition's reason.
	Reason  string
	Message string
	// Retry has the host try again with backoff. Without it, the host waits for a change.
	Retry bool
}

func (f *Failure) Error() string {
	return f.Message
}

// Stalled returns a failure that lasts until the parent, or something that was read, changes.
func Stalled(reason, format string, arguments ...any) error {
	return &Failure{Reason: reason, Message: fmt.Sprintf(format, arguments...)}
}

// Retry returns a failure after which the host tries again with backoff.
func Retry(reason, format string, arguments ...any) error {
	return &Failure{Reason: reason, Message: fmt.Sprintf(format, arguments...), Retry: true}
}
