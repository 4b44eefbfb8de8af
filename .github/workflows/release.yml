# A tag such as v0.2.0 becomes a release, with binaries and wheels for four platforms and an image for two.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  check:
    runs-on: ubuntu-24.04
    outputs:
      version: ${{ steps.tag.outputs.version }}
    steps:
      - uses: actions/checkout@v6
      - name: Refuse a tag that is not the manifest's version
        id: tag
        run: |
          version=$(.ci/release/version.py "$GITHUB_REF_NAME")
          echo "version=$version" >>"$GITHUB_OUTPUT"

  crates:
    needs: check
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v6
      - uses: dtolnay/rust-toolchain@1.95.0
      - name: Build each crate from its package
        run: cargo package --locked --workspace --exclude tokenweir-python --exclude tokenweir-load --exclude tokenweir-standin

  build:
    needs: check
    strategy:
      fail-fast: false
      matrix:
        include:
          # The containers have glibc 2.28, so what is built in them runs on older systems than the runner's.
          - target: x86_64-unknown-linux-gnu
            runner: ubuntu-24.04
            container: quay.io/pypa/manylinux_2_28_x86_64
            python: /opt/python/cp312-cp312/bin/python
          - target: aarch64-unknown-linux-gnu
            runner: ubuntu-24.04-arm
            container: quay.io/pypa/manylinux_2_28_aarch64
            python: /opt/python/cp312-cp312/bin/python
          - target: x86_64-apple-darwin
            runner: macos-15-intel
            python: python3
          - target: aarch64-apple-darwin
            runner: macos-15
            python: python3
    runs-on: ${{ matrix.runner }}
    container: ${{ matrix.container }}
    env:
      VERSION: ${{ needs.check.outputs.version }}
      MACOSX_DEPLOYMENT_TARGET: "11.0"
    steps:
      - uses: actions/checkout@v6
      - uses: dtolnay/rust-toolchain@1.95.0
      - name: Build the binary
        run: |
          cargo build --release --locked --package tokenweir
          .ci/release/try "$VERSION" target/release/tokenweir
          .ci/release/archive target/release/tokenweir "dist/tokenweir-$VERSION-${{ matrix.target }}.tar.gz"
      - name: Build the wheel
        run: |
          "${{ matrix.python }}" -m venv target/venv
          . target/venv/bin/activate
          pip install 'maturin>=1.9.4,<2'
          maturin build --release --locked --manifest-path bindings/python/Cargo.toml --out dist
          pip install --no-index dist/*.whl
          .ci/release/try "$VERSION" target/venv/bin/tokenweir
      - name: Test the embedded engine, whose kernels differ by CPU
        run: cargo test --release --locked --package tokenweir-embedded
      - uses: actions/upload-artifact@v6
        with:
          name: ${{ matrix.target }}
          path: dist/
          if-no-files-found: error

  image:
    needs: check
    strategy:
      fail-fast: false
      matrix:
        include:
          - arch: amd64
            runner: ubuntu-24.04
          - arch: arm64
            runner: ubuntu-24.04-arm
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
      packages: write
    env:
      VERSION: ${{ needs.check.outputs.version }}
    steps:
      - uses: actions/checkout@v6
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - name: Build the image, and push it under its architecture's tag
        run: |
          image=ghcr.io/${GITHUB_REPOSITORY,,}:$VERSION-${{ matrix.arch }}
          docker build --tag "$image" --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" .
          .ci/release/try "$VERSION" docker run --rm --interactive "$image"
          docker push "$image"

  publish:
    needs: [check, crates, build, image]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      VERSION: ${{ needs.check.outputs.version }}
    steps:
      - uses: actions/download-artifact@v7
        with:
          path: dist
          merge-multiple: true
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - name: Give both images one tag
        run: |
          image=ghcr.io/${GITHUB_REPOSITORY,,}:$VERSION
          docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
      - name: Make the release
        working-directory: dist
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum -- *.tar.gz *.whl >SHA256SUMS
          upgrade=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/blob/$GITHUB_REF_NAME/docs/upgrade.md
          gh release create "$GITHUB_REF_NAME" ./* --verify-tag --title "tokenweir $VERSION" --notes "[How to upgrade]($upgrade)"
