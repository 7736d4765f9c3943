// Package warm does work during initialisation that libraries would otherwise do on first use, and so
// again in every call.
package warm

import "encoding/json"

// JSON has encoding/json work out the fields of T and of every type within it.
func JSON[T any]() {
	defer func() {
		// A type's own MarshalJSON may not expect a zero value. That only costs time later.
		_ = recover()
	}()
	encoded, _ := json.Marshal(new(T))
	_ = json.Unmarshal(encoded, new(T))
}
