# Publishes and signs a release when a tag such as v0.1.0 is pushed. CONTRIBUTING.md lists the settings it needs.
name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
jobs:
  check:
    uses: ./.github/workflows/ci.yaml
  publish:
    needs: check
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    permissions:
      contents: write
      # cosign signs with this workflow's identity, so there is no key to keep.
      id-token: write
    env:
      IMAGE: ${{ vars.REGISTRY_PATH }}/oarlock
      CHARTS: ${{ vars.REGISTRY_PATH }}/charts
    steps:
    - uses: actions/checkout@v4
      with:
        persist-credentials: false
    - name: Check the tag and the settings
      run: |
        version=${GITHUB_REF_NAME#v}
        if ! grep -qxF "version = \"$version\"" Cargo.toml; then
          echo "Cargo.toml does not have the version $version" && exit 1
        fi
        if [ "$IMAGE" = /oarlock ]; then
          echo "The variable REGISTRY_PATH is not set" && exit 1
        fi
        echo "VERSION=$version" >>"$GITHUB_ENV"
        echo "$PWD/.tools/bin" >>"$GITHUB_PATH"
    - name: Build and test the release
      run: |
        # The tests run the image with bubblewrap, which needs a user namespace.
        sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
        make test-dist ARCHES='amd64 arm64'
        scripts/tools.sh registry
    - name: Log in to the registry
      env:
        USERNAME: ${{ secrets.REGISTRY_USERNAME }}
        PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
      # skopeo and Helm read the file that cosign writes.
      run: cosign-3 login "${IMAGE%%/*}" --username "$USERNAME" --password-stdin <<<"$PASSWORD"
    - name: Publish the image
      working-directory: target/dist
      run: |
        skopeo --insecure-policy copy --all --preserve-digests --digestfile ../image-digest \
          "oci-archive:oarlock-$VERSION-image.tar" "docker://$IMAGE:$VERSION"
        cosign-3 sign --yes "$IMAGE@$(cat ../image-digest)"
    - name: Publish the chart
      working-directory: target/dist
      run: |
        helm push "oarlock-$VERSION.tgz" "oci://$CHARTS"
        cosign-3 sign --yes "$CHARTS/oarlock@$(oras resolve "$CHARTS/oarlock:$VERSION")"
    - name: Publish the files
      working-directory: target/dist
      env:
        GH_TOKEN: ${{ github.token }}
      run: |
        cosign-3 sign-blob --yes --bundle SHA256SUMS.sigstore.json SHA256SUMS
        gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes ./*
    - name: Publish the crates
      env:
        CARGO_REGISTRY_TOKEN: ${{ secrets.CARGO_REGISTRY_TOKEN }}
      run: cargo publish --workspace --locked
