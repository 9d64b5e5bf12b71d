# Builds the archives and wheels for a tag vX.Y.Z, and attaches them to a draft release. See CONTRIBUTING.md.
name: Release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  RUSTUP_TOOLCHAIN: "1.100"

jobs:
  check-version:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - name: Check the tag against the version
        run: .ci/check-version "$GITHUB_REF_NAME"

  build-linux:
    needs: check-version
    strategy:
      matrix:
        include:
          - { architecture: x86_64, runner: ubuntu-24.04 }
          - { architecture: aarch64, runner: ubuntu-24.04-arm }
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - name: Install Rust
        run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      # The pinned output hashes check that this architecture's results are bit-identical to the others'.
      - name: Test
        run: cargo test --release --locked
      - name: Build the archive
        run: .ci/build-archive "spotsne-$GITHUB_REF_NAME-linux-$(uname -m)" dist
      # A separate target directory keeps the manylinux container from reusing objects built against the host's glibc.
      - name: Build the wheel
        uses: PyO3/maturin-action@v1
        with:
          rust-toolchain: ${{ env.RUSTUP_TOOLCHAIN }}
          target: ${{ matrix.architecture }}
          manylinux: "2_28"
          args: --release --target-dir target/manylinux --out dist
      - name: Run the demo from the wheel
        run: |
          python3 -m venv "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/pip" install dist/*.whl
          "$RUNNER_TEMP/venv/bin/spotsne" demo -o demo
      - uses: actions/upload-artifact@v7
        with:
          name: demo-linux-${{ matrix.architecture }}
          path: demo
          if-no-files-found: error
      - uses: actions/upload-artifact@v7
        with:
          name: dist-linux-${{ matrix.architecture }}
          path: dist
          if-no-files-found: error

  build-desktop:
    needs: check-version
    strategy:
      matrix:
        include:
          - { platform: macos-aarch64, runner: macos-15 }
          - { platform: macos-x86_64, runner: macos-15-intel }
          - { platform: windows-x86_64, runner: windows-2025 }
    runs-on: ${{ matrix.runner }}
    env:
      ARCHIVE: spotsne-${{ github.ref_name }}-${{ matrix.platform }}
      MACOSX_DEPLOYMENT_TARGET: "11.0"
      # A static C runtime needs no Visual C++ redistributable.
      CARGO_TARGET_X86_64_PC_WINDOWS_MSVC_RUSTFLAGS: -C target-feature=+crt-static
    steps:
      - name: Keep the line endings
        run: git config --global core.autocrlf false
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - name: Install Rust
        run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      # The end-to-end tests require Unix. `compare-demos` checks the outputs on Windows.
      - name: Test the pinned output hashes and the platform code
        if: runner.os == 'macOS'
        run: cargo test --release --locked --test cli -- pins::outputs pinned_hashes "platform::"
      - name: Collect the archive's files
        run: |
          cargo build --release --locked
          mkdir dist "$ARCHIVE"
          cp -R "target/release/spotsne$EXTENSION" ./*.md LICENSE-* docs "$ARCHIVE"
          cp common/plot/font/LICENSE.txt "$ARCHIVE/LICENSE-FONT"
          "$ARCHIVE/spotsne" demo -o "$RUNNER_TEMP/archive-demo" --quiet
        env:
          EXTENSION: ${{ runner.os == 'Windows' && '.exe' || '' }}
      - name: Write a tar archive
        if: runner.os == 'macOS'
        run: tar -czf "dist/$ARCHIVE.tar.gz" "$ARCHIVE"
      - name: Write a zip archive
        if: runner.os == 'Windows'
        run: 7z a "dist/$ARCHIVE.zip" "$ARCHIVE"
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - name: Build the wheel
        uses: PyO3/maturin-action@v1
        with:
          rust-toolchain: ${{ env.RUSTUP_TOOLCHAIN }}
          args: --release --out dist
      - name: Run the demo from the wheel
        run: |
          python -m pip install dist/*.whl
          spotsne demo -o demo
      - uses: actions/upload-artifact@v7
        with:
          name: demo-${{ matrix.platform }}
          path: demo
          if-no-files-found: error
      - uses: actions/upload-artifact@v7
        with:
          name: dist-${{ matrix.platform }}
          path: dist
          if-no-files-found: error

  compare-demos:
    needs: [build-linux, build-desktop]
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/download-artifact@v8
        with:
          pattern: demo-*
      - name: Check that every platform's outputs are bit-identical
        run: for demo in demo-*; do diff --brief --recursive --exclude run.json demo-linux-x86_64 "$demo"; done

  create-release:
    needs: compare-demos
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          pattern: dist-*
          merge-multiple: true
      - name: Compute the checksums
        run: sha256sum -- *.tar.gz *.zip *.whl >SHA256SUMS
      - name: Create a draft release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --title "spotsne $GITHUB_REF_NAME" --notes "" ./*
