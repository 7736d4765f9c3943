// Package v1beta1 has the one name that Helm's engine needs of the real package.
package v1beta1

// AddToScheme has nothing to add, since the scheme's stand-in lists this version already.
func AddToScheme(any) {}
