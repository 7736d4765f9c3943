// Package oarlock is what a Go plugin is written against.
//
// A plugin is a main package that registers its functions in init:
//
//	var configMaps = oarlock.KindOf[corev1.ConfigMap]("v1")
//
//	func init() {
//		reconciler.Register(description, reconcile)
//	}
//
//	func reconcile(request *oarlock.Request[Greeter], response *oarlock.Response) error {
//		configMaps.Add(response, &corev1.ConfigMap{...})
//		return nil
//	}
//
//	func main() {}
//
// The packages reconciler, finalizer, converter and policy each have a Register. A module exports the
// interfaces of those that it imports. A reconciler that uses RegisterLazy gets a [LazyRequest], and is
// called less often. Build a plugin with:
//
//	CGO_ENABLED=0 GOOS=wasip1 GOARCH=wasm go build -buildmode=c-shared -o plugin.wasm
//
// Objects are any types that encoding/json can read and write, such as those of k8s.io/api.
//
// Package initialisers run once, when the host compiles the module, and each call starts from the
// state that they leave. So do slow preparation there, but make no secret there: they get fixed random
// bytes. In a call, crypto/rand and math/rand give new values. math/rand/v2 cannot be seeded, and
// gives the same values in every call.
package oarlock
