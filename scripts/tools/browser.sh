# shellcheck shell=bash disable=SC2154
# The browser that plan.html is tested in. scripts/install-tools sets the variables used here.

firefox_version=157.0
default_tools+=(firefox)

install_firefox() {
  local name=firefox-$firefox_version
  if [ ! -d "$tools/$name" ]; then
    begin "Firefox $firefox_version"
    local env=$work/$name/env
    mkdir -p "$work/$name"
    if [ "$os" = darwin ]; then
      firefox_for_macos "$env"
    elif [ -n "$conda" ]; then
      # Its package does not ask for the libraries that it links to.
      from_conda "$env" gtk3 alsa-lib dbus "firefox==$firefox_version"
      mv "$env/bin/FirefoxApp" "$env/firefox"
    else
      firefox_from_mozilla "linux-$cpu/en-US/$name.tar.xz"
      mkdir "$env"
      tar -xJf "$work/$name.tar.xz" -C "$env"
    fi
    cat >"$work/$name/firefox" <<'LAUNCHER'
#!/bin/sh
env=$(cd "${0%/*}/env" && pwd)
LD_LIBRARY_PATH=$env/lib exec "$env/firefox/firefox" "$@"
LAUNCHER
    chmod +x "$work/$name/firefox"
    quietly "$work/$name/firefox" --version || die "Firefox needs GTK 3 and ALSA; install them, or micromamba"
    publish "$work/$name" "$tools"
  fi
  link firefox "$name"
}

# firefox_from_mozilla PATH: leaves that file of the release in $work, checked.
firefox_from_mozilla() {
  local release=https://archive.mozilla.org/pub/firefox/releases/$firefox_version
  download "$release/SHA256SUMS" "$work/sums"
  download_checked "$release/${1// /%20}" "$(grep -F "  $1" "$work/sums" | head -n 1 | cut -d ' ' -f 1)"
}

# firefox_for_macos DIR
firefox_for_macos() {
  firefox_from_mozilla "mac/en-US/Firefox $firefox_version.dmg"
  mkdir -p "$1/firefox" "$work/image"
  quietly hdiutil attach -nobrowse -readonly -mountpoint "$work/image" "$work/Firefox%20$firefox_version.dmg"
  cp -R "$work/image/Firefox.app" "$1/"
  quietly hdiutil detach "$work/image"
  cat >"$1/firefox/firefox" <<'LAUNCHER'
#!/bin/sh
exec "${0%/*}/../Firefox.app/Contents/MacOS/firefox" "$@"
LAUNCHER
  chmod +x "$1/firefox/firefox"
}
