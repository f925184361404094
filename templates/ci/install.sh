# shellcheck shell=sh
if ! command -v orch >/dev/null; then
  : "${ORCH_RELEASES:?orch is not on PATH, so say where its releases are}"
  case $(uname -s) in Darwin) system=apple-darwin ;; *) system=unknown-linux-musl ;; esac
  archive=orch-$(uname -m | sed s/arm64/aarch64/)-$system.tar.gz bin=$(mktemp -d)
  for file in "$archive" SHA256SUMS; do
    curl -fsSL --retry 3 -o "$bin/$file" "$ORCH_RELEASES/v$ORCH_VERSION/$file"
  done
  sum=$( (sha256sum || shasum -a 256) <"$bin/$archive" 2>/dev/null | cut -d ' ' -f 1)
  grep -q "^$sum [ *]$archive\$" "$bin/SHA256SUMS" || { echo "$archive is corrupt" >&2; exit 1; }
  tar -xzf "$bin/$archive" -C "$bin"
  export PATH="$bin:$PATH"
fi
