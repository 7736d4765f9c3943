module oarlock.dev/conformance

go 1.24

require oarlock.dev/sdk v0.0.0

replace oarlock.dev/sdk => ../../../../guest-sdk-go
