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
    # The tests need root, FUSE, namespaces, and a /tmp that is a real filesystem and no overlay.
    container:
      image: rust:1.95-trixie
      options: --privileged --init
      volumes: [/tmp]
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false

      # Some tests drop root, and the runner's kernel denies user namespaces to ordinary users.
      - name: Lift AppArmor's limit
        run: echo 0 > /proc/sys/kernel/apparmor_restrict_unprivileged_userns

      - run: rustup component add clippy rustfmt

      - run: .ci/run

      - name: Check the release builds, and make the package
        if: github.ref_type == 'tag'
        run: scripts/check-installs

      - uses: actions/upload-artifact@v4
        if: github.ref_type == 'tag'
        with:
          name: deb
          path: target/deb/*.deb
