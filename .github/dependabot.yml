version: 2
updates:
- package-ecosystem: cargo
  directory: /
  schedule:
    interval: daily
  allow:
  - dependency-name: wasmtime
