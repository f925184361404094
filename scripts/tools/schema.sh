# shellcheck shell=bash disable=SC2034,SC2154
# The validator that `orch schema` is tested with. scripts/install-tools sets the variables used here.

check_jsonschema_version=0.35.0
default_tools+=(check-jsonschema)

install_check_jsonschema() {
  local name=check-jsonschema-$check_jsonschema_version python_version=3.13
  if [ ! -d "$tools/$name" ]; then
    begin "check-jsonschema $check_jsonschema_version"
    python_env "$work/$name/env" "check-jsonschema==$check_jsonschema_version"
    cat >"$work/$name/check-jsonschema" <<'LAUNCHER'
#!/bin/sh
exec "${0%/*}/env/bin/python" -I -m check_jsonschema "$@"
LAUNCHER
    chmod +x "$work/$name/check-jsonschema"
    quietly "$work/$name/check-jsonschema" --version
    publish "$work/$name" "$tools"
  fi
  link check-jsonschema "$name"
}
