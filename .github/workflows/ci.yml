name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false

      # The tests need root. Some then drop it, and Ubuntu denies user namespaces to other users.
      - name: Allow user namespaces
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0

      # A sandbox drops root's capabilities, so it could not enter another user's home directory.
      - name: Give root the checkout and a toolchain
        run: |
          sudo cp -r . /root/kaizafs
          sudo install -D "$(command -v rustup)" /root/.cargo/bin/rustup
          for tool in cargo rustc rustdoc rustfmt cargo-fmt cargo-clippy clippy-driver; do
            sudo ln -sf rustup "/root/.cargo/bin/$tool"
          done
          version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
          sudo -H /root/.cargo/bin/rustup toolchain install "$version" --profile default --no-self-update
          sudo -H /root/.cargo/bin/rustup default "$version"

      - name: Check
        run: sudo -H bash -c 'PATH=/root/.cargo/bin:$PATH /root/kaizafs/.ci/run'

      - name: Check the release builds
        if: github.ref_type == 'tag'
        run: |
          sudo -H bash -c 'PATH=/root/.cargo/bin:$PATH /root/kaizafs/scripts/check-installs'
          sudo cp -r /root/kaizafs/target/deb .

      - uses: actions/upload-artifact@v4
        if: github.ref_type == 'tag'
        with:
          name: deb
          path: deb/*.deb
