# Build from the root of the checkout: docker build -f deploy/Dockerfile -t oarlock:0.1.0 .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --path host --locked --root /out

FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /out/bin/oarlock /oarlock
USER 65532:65532
ENTRYPOINT ["/oarlock"]
CMD ["run"]
